"""An n-gram, which is a token or two neighbouring tokens, as one number. Fitting and predicting share it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

TOKENS, SCALES, KERNEL = "ngrams/tokens", "ngrams/scales", "ngrams/kernel"  # the names of a model's n-gram weights
NO_TOKEN = -1  # the second token of a single one
KEY_BASE = 1 << 25  # above every token id


def ngram_key(first: Any, second: Any) -> Any:
    """Of 64-bit token ids, in NumPy or in TensorFlow."""
    return first * KEY_BASE + second - NO_TOKEN


def keys_of(token_ids: np.ndarray) -> np.ndarray:
    """Those of a text's distinct n-grams."""
    ids = token_ids.astype(np.int64)
    return np.union1d(ngram_key(ids, NO_TOKEN), ngram_key(ids[:-1], ids[1:]))


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The n-grams that a model knows. A text's features are the scales of those that it holds, at unit length."""

    keys: np.ndarray  # rising
    scales: np.ndarray

    def found(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each key's place, and its scale, which is 0 if it is not known."""
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return places, np.where(self.keys[places] == keys, self.scales[places], 0).astype(np.float32)

    def logits(self, texts: Sequence[np.ndarray], kernel: np.ndarray) -> np.ndarray:
        """`texts` has the keys of each."""
        rows = [scales @ kernel[places] / (np.linalg.norm(scales) or 1) for places, scales in map(self.found, texts)]
        return np.array(rows, np.float32).reshape(len(texts), kernel.shape[1])

    def weights(self, kernel: np.ndarray) -> dict[str, np.ndarray]:
        """For a graph that multiplies the features by `kernel`."""
        first, second = np.divmod(self.keys, KEY_BASE)
        values = {TOKENS: np.stack([first, second + NO_TOKEN], 1), SCALES: self.scales, KERNEL: kernel}
        return {name: value.astype(np.float32) for name, value in values.items()}
