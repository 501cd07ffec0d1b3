"""An n-gram, which is a token or two neighbouring tokens, as one number. Fitting and the graph share it."""

from typing import Any

TOKENS, SCALES, KERNEL = "ngrams/tokens", "ngrams/scales", "ngrams/kernel"  # the names of a model's n-gram weights
NO_TOKEN = -1  # the second token of a single one
KEY_BASE = 1 << 25  # above every token id


def ngram_key(first: Any, second: Any) -> Any:
    """Of 64-bit token ids, in NumPy or in TensorFlow."""
    return first * KEY_BASE + second - NO_TOKEN
