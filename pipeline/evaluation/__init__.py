"""Evaluation: SSA from labelled replies, automatic metrics, and comparisons of runs."""
