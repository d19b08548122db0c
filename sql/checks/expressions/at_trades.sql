-- For each trade, the last update strictly before its time.
SELECT u.* FROM trades AS t LEFT JOIN $ticks AS u ON t.update_number = u.number ORDER BY t.number
