"""Scoring into a folder or bucket of parts. Each task reads and writes its own share."""
