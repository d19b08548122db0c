(SELECT
    _rows.* REPLACE (least(_rows.$2 - _day.shift, _day.next_trading_open - 1) + 0 * _rows.$2 AS $2),
    _rows.$2 < _day.closes AS _is_open_$2
FROM $1 AS _rows ASOF JOIN $stored_sessions AS _day ON coalesce(_rows.$2, 0) >= _day.opens)
