"""Rasters, their bands and levels, and their tiles."""
