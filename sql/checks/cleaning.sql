-- Each decision of cleaning follows from the stored decisions before it.
SELECT symbol, time, 'the ' || if($price_kind = 1, 'trade', 'quote') || ' with seq ' || seq || ' should have been '
    || coalesce('ignored as ' || reason, 'accepted') || coalesce(', but was ignored as ' || stored_reason, '')
FROM decisions
WHERE reason IS DISTINCT FROM stored_reason
ORDER BY symbol, seq;
