"""Reading one cell of text as people write it. `tables.values` does the same for whole columns."""
