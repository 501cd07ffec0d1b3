"""Tokenizers, features, the TFRecord cache and batching."""
