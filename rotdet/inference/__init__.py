"""Runs trained models on images of any size."""
