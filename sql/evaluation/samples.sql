-- Every sample known at the watermark. Censored ones are here too, since a model would trade them.
SELECT s.* EXCLUDE (snapshot)
FROM $stored_samples AS s
WHERE epoch_ns(s.known_time) <= $watermark
ORDER BY s.t0, s.symbol;
