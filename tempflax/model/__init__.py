"""The Flax encoder and head, and their weights in Hugging Face's layout."""
