"""Working out what each column means, and spotting the traps in a table."""
