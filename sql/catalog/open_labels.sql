-- Samples that are still in the engine. Only the latest snapshot keeps them.
CREATE VIEW open_labels AS
SELECT o.* EXCLUDE (snapshot) FROM $stored_open_labels AS o ORDER BY o.t0, o.symbol;
