"""Finding the table in a grid of cells: its header, titles, notes and totals."""
