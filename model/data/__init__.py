"""Text to training batches: datasets, packing and the data loader."""
