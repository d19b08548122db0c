-- Moves that no adjustment accounts for, as rows of adjustments for a user to correct.
CREATE VIEW unexplained_moves AS SELECT m.time, m.symbol, m.factor FROM $stored_unexplained AS m;
