"""Reading whole columns of text as numbers and times."""
