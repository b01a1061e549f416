"""Training: the state, the pmap'd step, the loop and its checkpoints."""
