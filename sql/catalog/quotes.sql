-- Every quote received. `reason` is null unless it was ignored.
CREATE VIEW quotes AS SELECT $quote_fields FROM {{ticks_of_kind: 0}};
