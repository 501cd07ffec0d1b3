"""Fits `predictor.column_model`: a linear block and boosted trees each correct the text's logits, if that helps."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from xltune.linear import boosting
from xltune.linear.out_of_fold import ONLY_TEACHES, sides
from xltune.linear.solver import Labelled, fit_linear
from xltune.predictor.column_model import ColumnModel, Encoding, Values, encoded, with_text
from xltune.predictor.feature_values import Feature, Value
from xltune.processors import Task

_FEWEST_ROWS, _MOST_CATEGORIES = 3, 100  # of a category that gets a feature of its own
_FEW_NUMBERS, _KNOTS = 8, 100  # so few different numbers may be codes, and also count as categories
_INVERSE_PENALTIES = (0.01, 0.05, 0.3, 3.0, 30.0)
_MOST_TREES, _PATIENCE = 300, 20
_FOLDS = 5
_LEAST_ERRORS = 1.5  # the columns join if they lower the loss by so many standard errors
_SHARP, _SOFT = 1e-6, 0.02  # the widths of thresholds on columns, and on the text's outputs


@dataclass(frozen=True)
class FittedColumns:
    model: ColumnModel
    logits: np.ndarray  # of the tested rows, each by a fit without its fold
    parts: tuple[str, ...]  # those that won: "linear", "trees", both or none


def most_column_rows(task: Task) -> int:
    return int(np.clip(1e6 / max(1, len(task.labels)), 2000, 20_000))


def fit_columns(
    features: Sequence[Feature],
    values: Values,
    of_text: np.ndarray | None,
    labelled: Labelled,
    folds: np.ndarray,
    learnt: np.ndarray,
) -> FittedColumns:
    """`of_text` has each row's logits from a model that did not learn it. Without them, the columns stand alone.

    The folds pick how closely each part fits and how much it counts. The model then learns from the rows `learnt`.
    """
    encodings = tuple(encoding_of(one, [values[row][place] for row in learnt]) for place, one in enumerate(features))
    inputs, kind, tested = encoded(encodings, values), labelled.task.rules, folds != ONLY_TEACHES
    if of_text is None:
        of_text = fit_linear(inputs[learnt, :1] * 0, labelled.at(learnt), 1.0).logits(inputs[:, :1])
    divisions = [
        (outside, inside) for outside, inside in sides(np.where(tested, folds % _FOLDS, folds)) if len(outside)
    ]
    inverse_penalty, of_linear = _tried_linear(inputs, of_text, labelled, divisions)
    seen = with_text(inputs, of_text, kind)
    _, spread, mean = kind.standardised(labelled.targets)
    widths = np.where(np.arange(seen.shape[1]) < inputs.shape[1], _SHARP, _SOFT * spread).astype(np.float32)
    count, of_trees = _tried_trees(seen, widths, of_text, labelled, divisions)

    terms = np.stack([of_text[tested] - mean, of_linear[tested], of_trees[tested]], -1).astype(np.float64)
    text, linear, trees = factors = _factors(terms, mean, labelled.at(tested))
    block = fit_linear(inputs[learnt], labelled.at(learnt), inverse_penalty, of_text[learnt])
    growing = boosting.grown(seen[learnt], widths, of_text[learnt], labelled.at(learnt))
    model = ColumnModel(
        encodings,
        float(text),
        np.asarray(linear * block.kernel, np.float32),
        np.asarray(linear * block.bias + (1 - text) * mean, np.float32),
        boosting.together([*itertools.islice(growing, count)], trees) if trees else None,
    )
    parts = ("linear",) * bool(linear) + ("trees",) * bool(trees)
    return FittedColumns(model, np.asarray(terms @ factors + mean, np.float32), parts)


def encoding_of(feature: Feature, values: Sequence[Value]) -> Encoding:
    counts = Counter(value for value in values if value is not None)
    frequent = tuple(
        sorted((one for one in counts if counts[one] >= _FEWEST_ROWS), key=lambda one: (-counts[one], one))
    )
    if feature.kind == "category" or not counts:
        return Encoding(frequent[:_MOST_CATEGORIES], np.zeros(0), np.zeros(0), False, frequent[0] if frequent else None)
    numbers = np.sort([value for value in values if isinstance(value, float)])
    knots = np.unique(np.quantile(numbers, np.linspace(0, 1, _KNOTS), method="nearest"))
    ranks = (np.searchsorted(numbers, knots) + np.searchsorted(numbers, knots, "right")) / len(numbers) - 1
    codes = frequent if 2 < len(counts) <= _FEW_NUMBERS else ()
    return Encoding(codes, knots, ranks, feature.kind == "date", float(numbers[len(numbers) // 2]))


Divisions = Sequence[tuple[np.ndarray, np.ndarray]]


def _loss(of_text: np.ndarray, added: np.ndarray, labelled: Labelled, divisions: Divisions) -> float:
    kind = labelled.task.rules
    return sum(
        kind.losses_and_slopes(of_text[rows] + added[rows], labelled.targets[rows])[0].sum() for _, rows in divisions
    )


def _tried_linear(
    inputs: np.ndarray, of_text: np.ndarray, labelled: Labelled, divisions: Divisions
) -> tuple[float, np.ndarray]:
    """The best penalty, and what it adds to each row's logits. Penalties are eased while that helps."""
    best = (np.inf, _INVERSE_PENALTIES[0], np.zeros_like(of_text))
    for inverse_penalty in _INVERSE_PENALTIES:
        added = np.zeros_like(of_text)
        for outside, inside in divisions:
            fitted = fit_linear(inputs[outside], labelled.at(outside), inverse_penalty, of_text[outside])
            added[inside] = fitted.logits(inputs[inside])
        if (loss := _loss(of_text, added, labelled, divisions)) >= best[0]:
            break
        best = (loss, inverse_penalty, added)
    return best[1:]


def _tried_trees(
    seen: np.ndarray, widths: np.ndarray, of_text: np.ndarray, labelled: Labelled, divisions: Divisions
) -> tuple[int, np.ndarray]:
    """The best number of trees, and what they add to each row's logits."""
    growing = [boosting.grown(seen[rows], widths, of_text[rows], labelled.at(rows)) for rows, _ in divisions]
    added = np.zeros_like(of_text)
    best = (_loss(of_text, added, labelled, divisions), 0, added.copy())
    for count in range(1, _MOST_TREES + 1):
        for trees, (_, inside) in zip(growing, divisions, strict=True):
            added[inside] += next(trees).logits(seen[inside])
        if (loss := _loss(of_text, added, labelled, divisions)) < best[0]:
            best = (loss, count, added.copy())
        elif count - best[1] >= _PATIENCE:
            break
    return best[1:]


def _factors(terms: np.ndarray, mean: float, labelled: Labelled) -> np.ndarray:
    """Of the text's logits and of the two corrections. Unless those clearly help, the text stands alone."""
    kind, alone, start = labelled.task.rules, np.array([1.0, 0, 0]), np.array([1.0, 0.5, 0.5])

    def cost(factors: np.ndarray) -> float:
        return kind.surprise(terms @ factors + mean, labelled.targets) + 2 * float(np.square(factors - start).sum())

    highest = np.array([2.0, *(2.0 * terms[..., part].any() for part in (1, 2))])
    factors = scipy.optimize.minimize(cost, np.minimum(start, highest), bounds=[(0, high) for high in highest]).x
    before, after = (kind.losses_and_slopes(terms @ one + mean, labelled.targets)[0] for one in (alone, factors))
    gains = before - after
    return factors if gains.mean() > _LEAST_ERRORS * gains.std() / np.sqrt(len(gains)) else alone
