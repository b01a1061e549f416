"""Turns checkpoints of mmrotate into models. Nothing in a checkpoint is ever executed."""
