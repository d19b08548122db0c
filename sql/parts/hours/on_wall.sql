(SELECT min(least(_at + _day.shift, _day.next_open - 1))
FROM (SELECT $1 AS _at), $stored_sessions AS _day WHERE _day.trading_open <= _at AND _at < _day.next_trading_open)
