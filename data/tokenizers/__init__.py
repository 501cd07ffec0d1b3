"""Texts to token ids. A tokenizer knows its own special tokens, and nothing of the model that reads them."""
