"""Whether the answers to a file differ from those to the model's held-out rows.

A file has drifted if far more of its texts are unfamiliar, or need review, than is usual for its mix of classes. A new
mix alone is no drift: a busy week for one class leaves the model as right as it was. Such classes are only named.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xltune.predictor.decision import Answers, Decider
from xltune.predictor.feature_values import Value
from xltune.predictor.signs import UNFAMILIAR_BELOW, signs_of
from xltune.predictor.table_model import TableModel
from xltune.scoring.held_out import HeldOut

# A share must be so many times the usual one, and so much above it. Most texts of a new kind are unfamiliar, so that
# share doubles when about a sixth of the file is new.
_TIMES, _MORE = 2.0, 0.1
_CHANCE = 0.001  # of a difference of this size between rows of one kind
_CLASS_TIMES = 1.5
_RARELY = 0.02  # the usual share of numbers outside the range of a hundred training rows
_PRIOR_ROWS = 10  # a class's own usual share is drawn towards that of all classes, as by so many rows


def drift_of_target(decider: Decider, answers: Answers, rows: np.ndarray, held: HeldOut | None) -> dict[str, Any]:
    """`rows` marks those that are not empty. An export has no held-out rows, so only its familiarity can be judged."""
    signs = {name: shown[rows] for name, shown in signs_of(answers.columns).items()}
    if not held:
        known = len(decider.familiarity.quantiles) if decider.familiarity else 0
        return {
            name: _sign(shown, UNFAMILIAR_BELOW if name == "unfamiliar" else None, known)
            for name, shown in signs.items()
        }
    held = held.under(decider)
    classes = decider.kind.classes(held.targets)
    known_rows = np.ones(len(held.targets), bool) if classes is None else classes < len(decider.labels)
    of_held = signs_of(decider.judged(held.logits, held.guesses, held.familiarity)[1])
    before, now = held.guesses[known_rows], answers.guesses[rows]
    found: dict[str, Any] = {
        name: _sign(shown, _usual_share(decider, of_held[name][known_rows], before, now), len(before))
        for name, shown in signs.items()
    }
    if decider.labels:
        return found | {"moved_classes": _moved_classes(decider, before, now)}
    return found | {"mean_prediction": {"mean": float(now.mean()), "usual": float(before.mean())}}


def drift_of_columns(table: TableModel, values: Sequence[Sequence[Value]]) -> dict[str, Any]:
    """For each feature column of numbers, the share that is outside the training rows' range. New dates always are."""
    found = {}
    encodings = table.columns.encodings if table.columns else ()
    for place, (feature, encoding) in enumerate(zip(table.features, encodings, strict=False)):
        numbers = np.array([row[place] for row in values if row[place] is not None])
        if feature.kind == "number" and len(encoding.knots) and len(numbers):
            low, high = encoding.knots[[0, -1]].tolist()
            outside = (numbers < low) | (numbers > high)
            found[feature.name] = {"range": [low, high]} | _sign(outside, _RARELY, math.inf)
    return found


def _sign(shown: np.ndarray, usual: float | None, usual_rows: float) -> dict[str, Any]:
    share = float(shown.mean())
    is_high = usual is not None and share >= max(_TIMES * usual, usual + _MORE)
    drifted = is_high and _is_beyond_chance(share, len(shown), usual or 0.0, usual_rows, _CHANCE)
    return {"share": share, "usual": usual, "drifted": drifted}


def _usual_share(decider: Decider, shown: np.ndarray, before: np.ndarray, now: np.ndarray) -> float:
    """Of held-out rows that show a sign, if those had the file's mix of best guesses and that makes it higher.

    Some classes are less familiar than others. But a flood of the label for unknown texts is no mere change of mix.
    """
    overall = float(shown.mean())
    total, weight = 0.0, 0
    for number, label in enumerate(decider.labels):
        own, count = shown[decider.kind.has_label(before, number)], int(decider.kind.has_label(now, number).sum())
        share = (own.sum() + _PRIOR_ROWS * overall) / (len(own) + _PRIOR_ROWS)
        total, weight = total + count * (overall if label == decider.rule.unknown_label else share), weight + count
    return max(overall, float(total / weight)) if weight else overall


def _moved_classes(decider: Decider, before: np.ndarray, now: np.ndarray) -> list[dict[str, Any]]:
    """The largest move first."""
    found: list[dict[str, Any]] = []
    for number, label in enumerate(decider.labels):
        usual, share = (float(decider.kind.has_label(guesses, number).mean()) for guesses in (before, now))
        is_far = max(share, usual) >= min(_CLASS_TIMES * min(share, usual), min(share, usual) + _MORE)
        if is_far and _is_beyond_chance(share, len(now), usual, len(before), 10 * _CHANCE / len(decider.labels)):
            found.append({"label": label, "share": share, "usual": usual})
    return sorted(found, key=lambda one: -abs(one["share"] - one["usual"]))


def _is_beyond_chance(share: float, rows: int, usual: float, usual_rows: float, chance: float) -> bool:
    """On Anscombe's scale, a share of n rows has a variance of about 1 / n, even if it is near 0 or 1."""

    def scaled(part: float, count: float) -> float:
        return 2 * math.asin(math.sqrt((part + 0.375 / count) / (1 + 0.75 / count)))

    errors = abs(scaled(share, rows) - scaled(usual, usual_rows)) / math.sqrt(1 / rows + 1 / usual_rows)
    return errors > statistics.NormalDist().inv_cdf(1 - chance)


def has_drifted(part: Mapping[str, Any]) -> bool:
    """Whether any sign has, at any depth."""
    return any(one.get("drifted") or has_drifted(one) for one in part.values() if isinstance(one, dict))
