"""Gradient inspection, plots and drawing."""
