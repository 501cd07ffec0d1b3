"""Scores for each class, and which classes are taken for which. A label of a multilabel task counts as a class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.scoring.outcome import Hits

_MAX_WHOLE_MATRIX = 80
_PARTIAL_MATRIX = 40


@dataclass(frozen=True)
class ClassScore:
    index: int
    examples: int
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True, kw_only=True)
class Confusion:
    classes: list[int]  # the m classes shown, in order
    counts: np.ndarray  # [m, m], labelled by predicted
    examples: np.ndarray  # [m]
    pairs: list[tuple[int, int, int]]  # the most frequent mistakes among all classes: labelled, predicted, count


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


def confusion(found: Hits, *, regroup: bool, n_pairs: int = 10) -> Confusion:
    """Hits on the diagonal; elsewhere, the examples on which the row was missed and the column wrongly predicted.

    With `regroup`, classes that are confused with each other become neighbours. When there are too many classes to
    draw, those involved in the most mistakes are kept.
    """
    swaps = (found.missed.T @ found.spurious).tocsr()  # [n, n]
    hits, missed = _totals(found.hits), _totals(found.missed)
    shown = np.arange(len(hits))
    if len(shown) > _MAX_WHOLE_MATRIX:
        shown = np.sort(np.argsort(-(missed + _totals(found.spurious)), kind="stable")[:_PARTIAL_MATRIX])
    if regroup:
        shown = shown[_neighbourly_order(swaps[shown][:, shown].toarray())]
    cells = swaps.tocoo()
    largest = np.lexsort((cells.col, cells.row, -cells.data))[:n_pairs]
    return Confusion(
        classes=shown.tolist(),
        counts=swaps[shown][:, shown].toarray().astype(np.int64) + np.diag(hits[shown]),
        examples=(hits + missed)[shown],
        pairs=[(int(cells.row[i]), int(cells.col[i]), int(cells.data[i])) for i in largest],
    )


def _neighbourly_order(swaps: np.ndarray) -> np.ndarray:
    from scipy.cluster.hierarchy import leaves_list, linkage

    if not swaps.any():
        return np.arange(len(swaps))
    mutual = (swaps + swaps.T)[np.triu_indices(len(swaps), 1)]
    return leaves_list(linkage(mutual.max() - mutual, "average", optimal_ordering=True))


def _totals(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.sum(axis=0), np.int64).ravel()
