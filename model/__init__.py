"""Tokenizer, network, training, inference and export. Takes texts and word sets, and imports no other package."""
