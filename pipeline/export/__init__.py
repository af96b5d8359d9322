"""Exports of a trained model and of the accepted text."""
