"""From samples to training batches: the tfds builder, augmentation and padding."""
