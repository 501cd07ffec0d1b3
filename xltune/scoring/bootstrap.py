"""A confidence interval for a score.

A resample is held as the number of times each row was drawn. The usual metrics are restated as functions of those
weights, with their sorting and matching done once: calling `TaskKind.score` a thousand times would take a minute.
"""

from collections.abc import Callable

import numpy as np

from xltune.predictor.kinds.classification import margin
from xltune.scoring.outcome import Outcome, hits_of

Statistic = Callable[[np.ndarray], float]  # of weights [N]; NaN where the metric is undefined

_MAX_DRAWS = 25_000_000


def interval(outcome: Outcome, name: str, seed: int) -> tuple[float, float] | None:
    """The central 95% of the metric over resamples of the rows, or None where resampling says nothing."""
    if name not in outcome.kind.metric_names(outcome.logits.shape[1]):
        return None
    if name == "eval_accuracy":  # resampling would say that a few rows, all of them right, leave no doubt
        return wilson(outcome.kind.is_right(outcome.decisions, outcome.targets).sum(), len(outcome.targets), 1.96)
    estimate, values = _resampled(weighted_metric(outcome, name), len(outcome.targets), seed)
    if not len(values):
        return None
    if name == "eval_macro_f1":
        # Resamples lose the examples of rare classes. With many such classes, that bias exceeds the spread.
        values = np.clip(values + estimate - values.mean(), 0, 1)
    low, high = np.percentile(values, [2.5, 97.5])
    return None if np.isclose(low, high, rtol=1e-9, atol=0) else (float(low), float(high))


def wilson(right: float, rows: float, errors: float) -> tuple[float, float]:
    """Wilson's interval for a share, so many standard errors to each side."""
    share, square = right / rows, errors**2 / rows
    half = errors * np.sqrt(share * (1 - share) / rows + square / (4 * rows))
    return max(0.0, float((share + square / 2 - half) / (1 + square))), min(
        1.0, float((share + square / 2 + half) / (1 + square))
    )


def difference_interval(first: Outcome, second: Outcome, name: str) -> tuple[float, float, float]:
    """The second score minus the first, and the central 95% of that over resamples which both share."""
    before, after = weighted_metric(first, name), weighted_metric(second, name)
    estimate, values = _resampled(lambda weights: after(weights) - before(weights), len(first.targets), 0)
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


def weighted_metric(outcome: Outcome, name: str) -> Statistic:
    """What `Outcome.scores` gives for `name` when each row is repeated as often as its weight says."""
    decisions, targets = outcome.decisions, outcome.targets
    if name in ("eval_mse", "eval_pearsonr", "eval_spearmanr"):
        return _regression(name, decisions.astype(np.float64), targets.astype(np.float64))
    if name in ("eval_accuracy", "eval_mae"):
        row_scores = outcome.kind.row_scores(decisions, targets).astype(np.float64)
        return lambda weights: _mean(row_scores, weights)
    if name == "eval_auc":
        return _auc(margin(outcome.logits, outcome.positive), (targets == outcome.positive).astype(np.float64))
    if name in ("eval_mcc", "eval_f1", "eval_micro_f1", "eval_macro_f1"):
        return _of_hits(outcome, name)
    rows = np.arange(len(targets))
    return lambda weights: outcome.at(rows.repeat(weights.astype(int))).scores().get(name, np.nan)


def _of_hits(outcome: Outcome, name: str) -> Statistic:
    is_matrix, positive = outcome.targets.ndim == 2, outcome.positive
    found = hits_of(outcome.decisions, outcome.targets, outcome.logits.shape[1] + (not is_matrix))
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
            return f1[positive]
        # A class that does not occur is passed over, while such a label of a multilabel task counts as 0.
        return np.nansum(f1) / (len(f1) if is_matrix else np.isfinite(f1).sum())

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
