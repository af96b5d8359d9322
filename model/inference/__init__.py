"""Prompt token ids to text: the forward pass, sampling and constrained decoding."""
