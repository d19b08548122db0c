(SELECT
    _rows.*, _day.closes - _day.shift AS _close, _day.closed_before AS _closed_before,
    least(_rows.$2 + _day.shift, _day.next_open - 1) AS _wall
FROM $1 AS _rows ASOF JOIN $stored_sessions AS _day ON _rows.$2 >= _day.trading_open)
