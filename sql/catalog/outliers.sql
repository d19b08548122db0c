-- Trades that cleaning kept out of every feature.
CREATE VIEW outliers AS SELECT * EXCLUDE (snapshot) FROM $stored_outliers;
