"""From users' files to packed batches of tokens."""
