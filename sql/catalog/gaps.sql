-- Holes in the data, from the valid quote before to the valid quote after.
CREATE VIEW gaps AS SELECT * EXCLUDE (snapshot) FROM $stored_gaps;
