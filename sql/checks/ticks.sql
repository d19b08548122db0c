-- Each quote, trade and adjustment was accepted or ignored, and given its time, by the rules.
SELECT symbol, received, 'the ' || CASE kind WHEN 0 THEN 'quote' WHEN 1 THEN 'trade' ELSE 'adjustment' END
    || ' with seq ' || seq || fault
FROM (
    SELECT *, CASE
        WHEN reason IS NULL AND NOT is_accepted THEN ' should have been ignored'
        WHEN reason IS NOT NULL AND is_accepted THEN ' is valid, but was ignored'
        WHEN time <> stored_time AND is_valid AND NOT is_late THEN ' was given the wrong time'
        WHEN reason IS NULL THEN NULL
        WHEN ($reasons[reason] IN ('wide', 'jump') AND (is_late OR NOT is_valid))
            OR ($reasons[reason] = 'closed' AND is_open) THEN ' was ignored for the wrong reason'
    END AS fault
    FROM ticks
    WHERE kind <> 2
)
WHERE fault IS NOT NULL
ORDER BY symbol, seq;
