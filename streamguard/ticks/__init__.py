"""The one tick schema, and the tables and messages that are brought into it."""
