-- Each member's value, with the $aggregates of all the members at that t0.
SELECT *, $aggregates FROM $members WINDOW its_window AS (PARTITION BY t0)
