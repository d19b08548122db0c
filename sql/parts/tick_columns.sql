$reasons[t.reason] AS reason,
coalesce(t.recv_time, t.time) AS recv_time, t.event_time, t.arrival_time, t.source, t.source_seq
