"""A confidence interval for a score.

A resample is held as the number of times each row was drawn. Every metric is restated as a function of those weights,
with its sorting and matching done once beforehand: calling `TaskKind.score` a thousand times would take a minute.
"""

from collections.abc import Callable

import numpy as np

from xltune.predictor.kinds import TaskKind
from xltune.predictor.kinds.classification import margin
from xltune.predictor.kinds.task_kind import Threshold
from xltune.report.classes import outcomes

Statistic = Callable[[np.ndarray], float]  # of weights [N]; NaN where the metric is undefined

_MAX_DRAWS = 25_000_000


def interval(
    kind: TaskKind, name: str, logits: np.ndarray, targets: np.ndarray, threshold: Threshold, seed: int
) -> tuple[float, float] | None:
    """The central 95% of the metric over resamples of the rows, or None where resampling says nothing."""
    if name not in kind.metric_names(logits.shape[1]):
        return None
    estimate, values = _resampled(weighted_metric(kind, name, logits, targets, threshold), len(targets), seed)
    if not len(values):
        return None
    if name == "eval_macro_f1":
        # Resamples lose the examples of rare classes. With many such classes, that bias exceeds the spread.
        values = np.clip(values + estimate - values.mean(), 0, 1)
    low, high = np.percentile(values, [2.5, 97.5])
    return None if np.isclose(low, high, rtol=1e-9, atol=0) else (float(low), float(high))


def difference_interval(first: Statistic, second: Statistic, rows: int) -> tuple[float, float, float]:
    """The second score minus the first, and the central 95% of that over resamples which both share."""
    estimate, values = _resampled(lambda weights: second(weights) - first(weights), rows, 0)
    low, high = np.percentile(values, [2.5, 97.5]) if len(values) else (np.nan, np.nan)
    return float(estimate), float(low), float(high)


def _resampled(statistic: Statistic, rows: int, seed: int) -> tuple[float, np.ndarray]:
    """The statistic of the rows themselves, and of each resample on which it is defined."""
    random = np.random.default_rng(seed % 2**64)
    resamples = int(np.clip(_MAX_DRAWS // rows, 200, 1000))
    with np.errstate(invalid="ignore", divide="ignore"):
        estimate = statistic(np.ones(rows))
        draws = (np.bincount(random.integers(rows, size=rows), minlength=rows) for _ in range(resamples))
        values = np.array([statistic(counts.astype(np.float64)) for counts in draws])
    return estimate, values[np.isfinite(values)]


def weighted_metric(
    kind: TaskKind, name: str, logits: np.ndarray, targets: np.ndarray, threshold: Threshold
) -> Statistic:
    """What `TaskKind.score` gives for `name` when each row is repeated as often as its weight says."""
    predictions = kind.decide(logits, threshold)
    if not kind.has_labels:
        return _regression(name, predictions.astype(np.float64), targets.astype(np.float64))
    if name == "eval_accuracy":
        right = (predictions == targets).reshape(len(targets), -1).all(axis=1).astype(np.float64)
        return lambda weights: _mean(right, weights)
    if name == "eval_auc":
        return _auc(margin(logits), targets.astype(np.float64))

    found = outcomes(predictions, targets, logits.shape[1])
    by_class = [matrix.T.tocsr() for matrix in (found.hits, found.missed, found.spurious)]

    def statistic(weights: np.ndarray) -> float:
        hits, missed, spurious = (matrix @ weights for matrix in by_class)  # [n] each
        labelled, predicted = hits + missed, hits + spurious
        if name == "eval_mcc":
            return _mcc(hits, labelled, predicted)
        if name == "eval_micro_f1":
            return 2 * hits.sum() / (labelled + predicted).sum()
        f1 = 2 * hits / (labelled + predicted)
        if name == "eval_f1":
            return f1[1]
        # A class that does not occur is passed over, while such a label of a multilabel task counts as 0.
        return np.nansum(f1) / (len(f1) if kind.several_labels else np.isfinite(f1).sum())

    return statistic


def _regression(name: str, predictions: np.ndarray, targets: np.ndarray) -> Statistic:
    if name == "eval_mse":
        errors = (predictions - targets) ** 2
        return lambda weights: _mean(errors, weights)
    if name == "eval_pearsonr":
        return lambda weights: _correlation(predictions, targets, weights)
    first, second = _ranker(predictions), _ranker(targets)
    return lambda weights: _correlation(first(weights), second(weights), weights)


def _auc(margins: np.ndarray, positive: np.ndarray) -> Statistic:
    ranks = _ranker(margins)

    def statistic(weights: np.ndarray) -> float:
        chosen = weights * positive
        positives = chosen.sum()
        return ((chosen * ranks(weights)).sum() - positives**2 / 2) / (positives * (weights.sum() - positives))

    return statistic


def _mcc(hits: np.ndarray, labelled: np.ndarray, predicted: np.ndarray) -> float:
    total = labelled.sum()
    if labelled.max() == total:
        return np.nan
    spread = np.sqrt((total**2 - labelled @ labelled) * (total**2 - predicted @ predicted))
    return (hits.sum() * total - labelled @ predicted) / spread if spread else 0.0


def _ranker(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From weights to each row's rank: the weight below its value, plus half the weight at it."""
    groups = np.unique(values, return_inverse=True)[1]

    def ranks(weights: np.ndarray) -> np.ndarray:
        sizes = np.bincount(groups, weights)
        return (np.cumsum(sizes) - sizes / 2)[groups]

    return ranks


def _correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    x, y = x - _mean(x, weights), y - _mean(y, weights)
    return _mean(x * y, weights) / np.sqrt(_mean(x * x, weights) * _mean(y * y, weights))


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    # einsum rather than a dot product, whose BLAS threads cost more than they save at this size.
    return np.einsum("i,i", values, weights) / weights.sum()
