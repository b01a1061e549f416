"""Flax backbones, necks and heads, and pretrained weights."""
