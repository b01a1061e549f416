"""Settings: what they may be, how a config gives them, and how a run settles them."""
