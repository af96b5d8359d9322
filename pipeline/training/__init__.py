"""The store to a trained run: tokenization, the data mixture and augmentation."""
