"""What a run found, as records, text and a page."""
