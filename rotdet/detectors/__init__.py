"""Detectors: anchors, assignment, box regression and decoding, all inside the compiled step."""
