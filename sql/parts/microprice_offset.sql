-- For the checks: of the quote $1, in basis points.
((($1.ask * $1.bid_size + $1.bid * $1.ask_size) / ($1.bid_size + $1.ask_size) / $1.mid - 1) * 1e4)
