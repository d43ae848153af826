"""Infers each column's role, and detects leaks, identifiers and missing-value markers."""
