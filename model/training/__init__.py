"""Batches to a checkpoint: the training loop, optimizer, schedules and devices."""
