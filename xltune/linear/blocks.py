"""Blocks of features. A block describes every row of a table, and fits a linear model on some of those rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy

from xltune.linear.solver import MOST_KERNEL_ROWS, Labelled, Linear, fit_linear, most_rows, unit_rows
from xltune.processors import Example, Task

_COSINE_SCALE = 20.0  # from a cosine to a logit, until calibration finds a better one
_MANY_CLASSES, _MOST_ROWS_FOR_MEANS = 400, 200_000

MOST_CHARACTERS = 32_000_000  # of the rows that TF-IDF is fitted on
_MOST_FOR_CHARACTER_NGRAMS = 2_000_000  # they cost ten times what words do, and add little on this much text
_MOST_FEATURES, _MOST_WEIGHTS = 300_000, 2_000_000


class Block(Protocol):
    def logits(self, taught: np.ndarray, labelled: Labelled, asked: np.ndarray) -> np.ndarray:
        """For the rows `asked`, from a model of the rows `taught`, whose labels are `labelled`."""


@dataclass(frozen=True)
class Features:
    """Features of about unit length that are used as they are."""

    values: Any  # [rows, features], dense or sparse

    def logits(self, taught: np.ndarray, labelled: Labelled, asked: np.ndarray) -> np.ndarray:
        task, classes = labelled.task, labelled.task.rules.classes(labelled.targets)
        if classes is not None and _has_many_classes(task):
            scores = _COSINE_SCALE * self.values[asked] @ _class_means(self.values[taught], classes, len(task.labels)).T
            return scores.toarray() if scipy.sparse.issparse(scores) else scores
        inverse_penalty = task.rules.inverse_penalty(len(task.labels), of_vectors=False)
        return fit_linear(self.values[taught], labelled, inverse_penalty).logits(self.values[asked])


@dataclass(frozen=True)
class Vectors:
    """An encoder's vectors. A linear model of them is called a probe."""

    values: np.ndarray
    start: Linear | None = None  # a head that the probe is to correct, and not replace

    def logits(self, taught: np.ndarray, labelled: Labelled, asked: np.ndarray) -> np.ndarray:
        return self.fit(taught, labelled).logits(self.values[asked])

    def fit(self, taught: np.ndarray, labelled: Labelled) -> Linear:
        """Encoders differ in how far apart they put texts, so the penalty is on centred vectors of length about 1."""
        task, start, vectors = labelled.task, self.start, self.values[taught]
        centre, classes = vectors.mean(0), task.rules.classes(labelled.targets)
        radius = float(np.sqrt(np.square(vectors - centre).sum(1).mean())) or 1.0
        if classes is not None and len(vectors) > most_rows(task):
            means = _class_means(vectors - centre, classes, len(task.labels))
            fitted = Linear(_COSINE_SCALE * means.T, np.zeros(len(means), np.float32))
        else:
            inverse_penalty = task.rules.inverse_penalty(len(task.labels), of_vectors=True)
            known = start.logits(vectors) if start else 0.0
            fitted = fit_linear((vectors - centre) / radius, labelled, inverse_penalty, known)
            if start:
                fitted = Linear(fitted.kernel + start.kernel * radius, fitted.bias + start.logits(centre))
        return Linear(fitted.kernel / radius, fitted.bias - centre @ fitted.kernel / radius)


def tfidf(
    known: Sequence[Example], others: Sequence[Example], task: Task, *, words_only: bool = False
) -> Features | None:
    """Word 1- and 2-grams and character 2- to 5-grams, of the `known` rows and then the others. None without words."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    first, second = ([f"{example.text_a} {example.text_b or ''}" for example in split] for split in (known, others))
    # With few rows the cost of a fit hardly depends on the number of features.
    weights = (10 if len(known) <= MOST_KERNEL_ROWS else 1) * _MOST_WEIGHTS
    most = _MOST_FEATURES if _has_many_classes(task) else min(_MOST_FEATURES, weights // max(1, len(task.labels)))
    analysers = [{"analyzer": "word", "ngram_range": (1, 2)}]
    if not words_only and sum(map(len, first)) + sum(map(len, second)) / 2 <= _MOST_FOR_CHARACTER_NGRAMS:
        analysers.append({"analyzer": "char_wb", "ngram_range": (2, 5)})
    parts = []
    for options in analysers:
        vectorizer = TfidfVectorizer(sublinear_tf=True, max_features=most, dtype=np.float32, **options)
        try:
            sides = [vectorizer.fit_transform(first), *([vectorizer.transform(second)] if second else [])]
        except ValueError:  # no word has two letters
            continue
        parts.append(scipy.sparse.vstack(sides))
    return Features(scipy.sparse.hstack(parts, "csr")) if parts else None


def most_tfidf_rows(task: Task) -> int:
    return _MOST_ROWS_FOR_MEANS if _has_many_classes(task) else most_rows(task)


def _has_many_classes(task: Task) -> bool:
    """Then a regression could afford too few words, or too few rows of each class."""
    return len(task.labels) > _MANY_CLASSES and task.rules.classes(np.zeros(0, int)) is not None


def _class_means(features: Any, classes: np.ndarray, count: int) -> Any:
    """The direction of each class's mean, so that a text can be given the nearest."""
    rows = len(classes)
    members = scipy.sparse.csr_matrix((np.ones(rows, np.float32), (classes, np.arange(rows))), (count, rows))
    return unit_rows(members @ features)
