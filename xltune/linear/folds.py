"""Divides examples into folds, for cross-validation."""

import hashlib
from collections.abc import Sequence

import numpy as np

from xltune.processors import Example
from xltune.processors.duplicates import text_digest


def fold_numbers(examples: Sequence[Example], folds: int, seed: int) -> np.ndarray:
    """Each example's fold. The texts of each label are dealt out in turn, and identical texts stay together."""
    digests = [hashlib.blake2b(f"{seed}:".encode() + text_digest(one), digest_size=8).digest() for one in examples]
    labels = {digest: example.label for digest, example in zip(digests, examples, strict=True)}
    dealt = {digest: turn % folds for turn, digest in enumerate(sorted(labels, key=lambda one: (labels[one], one)))}
    return np.array([dealt[digest] for digest in digests])
