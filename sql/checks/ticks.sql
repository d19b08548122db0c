-- Each quote, trade and adjustment was accepted or ignored, and given its time, by the rules.
SELECT symbol, received, 'the ' || ['quote', 'trade', '', '', 'adjustment'][kind + 1] || ' with seq ' || seq || CASE
    WHEN NOT is_accepted AND reason IS NULL THEN ' should have been ignored'
    WHEN is_accepted AND reason IS NOT NULL THEN ' is valid, but was ignored'
    WHEN is_valid AND NOT is_late AND time <> stored_time THEN ' was given the wrong time'
    WHEN $reasons[reason] IN ('wide', 'jump') AND (is_late OR NOT is_valid)
        OR $reasons[reason] = 'closed' AND is_open THEN ' was ignored for the wrong reason'
END AS fault
FROM ticks
WHERE kind <> 2 AND fault IS NOT NULL
ORDER BY symbol, seq;
