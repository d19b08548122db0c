-- For the checks: $1 in the row before, within a symbol, of rows that are already in order.
if(lag(symbol) OVER () = symbol, lag($1) OVER (), NULL)
