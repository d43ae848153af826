"""Bundles on disk, and running one."""
