"""Scores of detections against the labelled polygons, in float64."""
