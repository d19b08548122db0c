-- The updates as expressions read them, where the units never change.
CREATE OR REPLACE TEMP VIEW priced_updates AS FROM updates;
