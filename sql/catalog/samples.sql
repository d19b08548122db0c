-- Every matured sample, censored ones included.
CREATE VIEW samples AS SELECT * EXCLUDE (snapshot) FROM $stored_samples;
