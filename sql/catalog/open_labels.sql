-- Samples that are still in the engine. Only the latest snapshot keeps them.
CREATE VIEW open_labels AS SELECT * EXCLUDE (snapshot) FROM $stored_open_labels;
