"""Where a second model is worse than a first, on the same rows.

Two seeds of one recipe truly differ a little, and most on single classes. So a loss counts only if what is left of
it, after an allowance, is more than chance.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from xltune.scoring.bootstrap import difference_interval
from xltune.scoring.outcome import Outcome
from xltune.settings.metric_names import metric_title

_CHANCE = 0.025  # as in one tail of a 95% interval
_OVERALL_ALLOWANCE = 0.005  # of a score
_CLASS_ALLOWANCE = 0.05  # of the class's rows
_SHARED_ALLOWANCE = 0.02  # of the rows of the old classes, a few of which any new class takes
_ERROR_ALLOWANCE = 0.05  # of a regression's root mean squared error


@dataclass(frozen=True)
class Pairs:
    """Some rows, each of which both models answered."""

    rows: int
    lost: int  # only the first is right
    gained: int

    @classmethod
    def of(cls, before: np.ndarray, after: np.ndarray) -> "Pairs":
        """From whether each model is right in each row."""
        return cls(len(before), int((before & ~after).sum()), int((after & ~before).sum()))

    def chance(self, allowance: float, *, at_best: bool = False) -> float:
        """The one-sided sign test, once the allowance is forgiven. `at_best`: had all changed rows been lost."""
        from scipy.stats import binom

        lost, gained = (self.lost + self.gained, 0) if at_best else (self.lost, self.gained)
        lost = max(0, lost - math.floor(allowance * self.rows))
        return float(binom.cdf(gained, lost + gained, 0.5))


def found_rows(outcome: Outcome, label: int) -> np.ndarray:
    """For each row that has this label, whether the model gives it."""
    return outcome.kind.has_label(outcome.decisions, label)[outcome.kind.has_label(outcome.targets, label)]


def worse_classes(pairs: Mapping[str, Pairs]) -> list[str]:
    """Among many classes, one would lose by chance, so they share the chance that is allowed.

    A class with too few changed rows to ever count takes no share (Tarone 1990).
    """
    at_best = np.array([one.chance(_CLASS_ALLOWANCE, at_best=True) for one in pairs.values()])
    shares = next(count for count in range(1, len(pairs) + 2) if (at_best <= _CHANCE / count).sum() <= count)
    return [label for label, one in pairs.items() if one.chance(_CLASS_ALLOWANCE) <= _CHANCE / shares]


def losses(first: Outcome, second: Outcome, interval: tuple[float, float], *known: Collection[str]) -> list[str]:
    """A sentence for each. `interval` is of the difference in the metric, and `known` has each model's labels."""
    metric, labels = metric_title(first.task.metric), first.task.labels
    found = []
    if interval[1] < -_OVERALL_ALLOWANCE:
        before, after = (one.scores()[first.task.metric] for one in (first, second))
        found.append(f"Overall, {metric} falls from {before:.3f} to {after:.3f}.")
    if not labels:
        return found + _larger_errors(first, second)
    right = {label: (found_rows(first, number), found_rows(second, number)) for number, label in enumerate(labels)}
    pairs = {label: Pairs.of(*both) for label, both in right.items()}
    gone = [label for label in known[0] if label not in known[1]]
    found += [f"It no longer has the label {label!r}." for label in gone if pairs[label].lost or not pairs[label].rows]
    found += [_fall(f"the class {label!r}", *right[label]) for label in worse_classes(pairs) if label not in gone]
    # A gain on a new label, such as one for unknown texts, can hide a loss that is spread thinly over all the others.
    shared = [right[label] for label in labels if all(label in own for own in known)]
    if 1 < len(shared) < len(labels):
        pooled = [np.concatenate(own) for own in zip(*shared, strict=True)]
        if Pairs.of(*pooled).chance(_SHARED_ALLOWANCE) <= _CHANCE:
            found.append(_fall("the classes that both models have", *pooled))
    return found


def _fall(where: str, before: np.ndarray, after: np.ndarray) -> str:
    return f"On {where}, it is right in {after.mean():.1%} of {len(before):,} rows, down from {before.mean():.1%}."


def _larger_errors(first: Outcome, second: Outcome) -> list[str]:
    """A correlation does not notice if all scores are too high."""
    before, after = (one.scores()["eval_mse"] for one in (first, second))
    if difference_interval(first, second, "eval_mse")[1] > before * ((1 + _ERROR_ALLOWANCE) ** 2 - 1):
        return [f"Its typical error grows from {math.sqrt(before):.4g} to {math.sqrt(after):.4g}."]
    return []
