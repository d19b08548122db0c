-- Every external value received. It counts for samples with t0 after `usable_from`.
CREATE VIEW external_values AS
SELECT
    t.symbol AS name, t.owner AS symbol, t.value, coalesce(t.recv_time, t.time) AS known_at,
    t.time AS usable_from, t.event_time AS time, $reasons[t.reason] AS reason
FROM $stored_ticks AS t
WHERE t.kind = 3;
