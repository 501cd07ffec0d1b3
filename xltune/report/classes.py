"""Scores for each class, and which classes are taken for which. A label of a multilabel task counts as a class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xltune.scoring.outcome import Hits

_SHADES = 5


@dataclass(frozen=True)
class ClassScore:
    index: int
    examples: int
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class Confusion:
    """A swap is an example on which one class was missed and another was wrongly given."""

    found: Hits

    @cached_property
    def _swaps(self) -> Any:
        return (self.found.missed.T @ self.found.spurious).tocsr()  # [n, n], sparse

    def pairs(self, most: int) -> list[tuple[int, int, int]]:
        """The most frequent swaps: the class that was missed, the one that was given, and how often."""
        cells = self._swaps.tocoo()
        largest = np.lexsort((cells.col, cells.row, -cells.data))[:most]
        return [(int(cells.row[i]), int(cells.col[i]), int(cells.data[i])) for i in largest]

    def rows_of(self, missed: int, given: int) -> np.ndarray:
        return np.intersect1d(self.found.missed[:, missed].nonzero()[0], self.found.spurious[:, given].nonzero()[0])

    def matrix(self) -> tuple[np.ndarray, np.ndarray]:
        """Counts, labelled by predicted, with the hits on the diagonal. And for each, a shade from 0 (empty) to 5.

        The shade goes by the root of the share of the row's examples, which makes small shares visible.
        """
        hits, missed = _totals(self.found.hits), _totals(self.found.missed)
        counts = self._swaps.toarray().astype(np.int64) + np.diag(hits)
        return counts, np.ceil(_SHADES * np.sqrt(counts / np.maximum(hits + missed, 1)[:, None])).astype(int)


def class_scores(predictions: np.ndarray, targets: np.ndarray, n_labels: int) -> list[ClassScore]:
    """A row for each class. A score that is undefined, such as the precision of a class never predicted, is None."""
    from sklearn.metrics import precision_recall_fscore_support

    # scikit-learn takes a single 0/1 column for two classes, of which the label is the second.
    classes = [1] if targets.shape[1:] == (1,) else range(n_labels)
    *scores, examples = precision_recall_fscore_support(
        targets, predictions, labels=classes, average=None, zero_division=np.nan
    )
    precision, recall, f1 = ([None if np.isnan(value) else float(value) for value in values] for values in scores)
    return [ClassScore(i, int(examples[i]), precision[i], recall[i], f1[i]) for i in range(n_labels)]


def _totals(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.sum(axis=0), np.int64).ravel()
