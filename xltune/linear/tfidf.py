"""The baseline that people would try first: TF-IDF into a linear model."""

from collections.abc import Sequence

import numpy as np
import scipy

from xltune.linear.solver import MOST_KERNEL_ROWS, fit_linear, usual_penalty
from xltune.processors import Example, Task

MOST_CHARACTERS = 32_000_000  # of the rows that are fitted
_MOST_FOR_CHARACTER_NGRAMS = 2_000_000  # they cost ten times what words do, and add little on this much text
_MOST_FEATURES, _MOST_WEIGHTS = 300_000, 2_000_000


def tfidf_logits(train: Sequence[Example], dev: Sequence[Example], task: Task) -> np.ndarray | None:
    """None if the texts hold no words."""
    if (features := tfidf_features(train, dev, task)) is None:
        return None
    targets = task.rules.targets([example.label for example in train], task.labels)
    return fit_linear(features[: len(train)], targets, task, usual_penalty(task)).logits(features[len(train) :])


def tfidf_features(train: Sequence[Example], dev: Sequence[Example], task: Task) -> "scipy.sparse.csr_matrix | None":
    """Word 1- and 2-grams and character 2- to 5-grams, sublinear: the rows of `train`, then those of `dev`."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    known, unknown = ([f"{example.text_a} {example.text_b or ''}" for example in split] for split in (train, dev))
    outputs = max(1, len(task.labels))
    # With few rows the cost of a fit hardly depends on the number of features.
    most = min(_MOST_FEATURES, (10 if len(train) <= MOST_KERNEL_ROWS else 1) * _MOST_WEIGHTS // outputs)
    kinds = [{"analyzer": "word", "ngram_range": (1, 2)}]
    if sum(map(len, known)) + sum(map(len, unknown)) / 2 <= _MOST_FOR_CHARACTER_NGRAMS:
        kinds.append({"analyzer": "char_wb", "ngram_range": (2, 5)})
    parts = []
    for options in kinds:
        vectorizer = TfidfVectorizer(sublinear_tf=True, max_features=most, dtype=np.float32, **options)
        try:
            blocks = [vectorizer.fit_transform(known), *([vectorizer.transform(unknown)] if unknown else [])]
        except ValueError:  # no word has two letters
            continue
        parts.append(scipy.sparse.vstack(blocks))
    return scipy.sparse.hstack(parts, "csr") if parts else None
