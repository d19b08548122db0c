"""Charts and the report, drawn from the plain values that they are handed."""
