-- For the checks: whether one of two prices is so many times the other as to need an adjustment.
{{exceeds: greatest(($1) / ($2), ($2) / ($1)); $unexplained_factor}}
