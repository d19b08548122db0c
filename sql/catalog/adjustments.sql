-- Every adjustment received. `reason` is 'late' for one that counts only in a rebuild.
CREATE VIEW adjustments AS SELECT time, symbol, factor, reason FROM {{ticks_of_kind: 4}};
