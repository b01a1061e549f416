"""Labels and images, from users' files to training batches."""
