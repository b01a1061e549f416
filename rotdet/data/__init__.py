"""Data sets as users meet them: their records, generated scenes, and names for tfds."""
