"""Finds, reads and writes label files and result files."""
