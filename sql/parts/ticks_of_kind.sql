-- The stored ticks of the kind $1, with their reasons in words and every receive time filled in.
(SELECT t.* REPLACE ($reasons[t.reason] AS reason, coalesce(t.recv_time, t.time) AS recv_time)
FROM $stored_ticks AS t WHERE coalesce(t.kind, 0) = $1)
