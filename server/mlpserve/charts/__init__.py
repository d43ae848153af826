"""Charts and the page shell, for every HTML report."""
