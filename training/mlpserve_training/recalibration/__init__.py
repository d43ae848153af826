"""Correcting a published version's bias and intervals on recent rows, with no new training."""
