-- Days without trading do not count.
(SELECT _moved.* EXCLUDE (_time), least(wall - $2, _time + _day.shift, _day.next_open - 1) AS _earlier
FROM (
    SELECT _rows.*, least(wall - _day.shift, _day.next_trading_open - 1) - $2 AS _time
    FROM $1 AS _rows ASOF JOIN $stored_sessions AS _day ON wall >= _day.opens
) AS _moved ASOF JOIN $stored_sessions AS _day ON _time >= _day.trading_open)
