-- Each quote was accepted or ignored, and given its time, by the rules.
SELECT received, 'the quote with seq ' || seq || CASE
    WHEN NOT is_accepted THEN ' should have been ignored'
    WHEN stored_reason IS NOT NULL THEN ' is valid, but was ignored'
    ELSE ' was given the wrong time'
END
FROM judged
WHERE is_quote AND (is_accepted <> (stored_reason IS NULL) OR (is_accepted AND time <> stored_time))
ORDER BY seq;
