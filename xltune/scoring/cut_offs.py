"""Where to cut, so that the rows which a model answers keep a promise. All from rows that it did not learn from.

A cut-off that just meets a target on some rows misses it on others half of the time. So each has a margin of one
standard error, which is wider the fewer rows there are.
"""

from dataclasses import dataclass

import numpy as np

from xltune.scoring.bootstrap import wilson

_STEPS = np.concatenate([np.arange(98) / 100, np.arange(980, 1000) / 1000])
_ADVISED = (0.8, 0.9, 0.95, 0.99)

# With no unknown texts to go by, this share of the known ones is given up. Most of those would be answered wrongly.
_USUAL_UNKNOWN_BELOW = 0.1
_LEAST_UNKNOWN_SHARE = 1 / 3  # unknown texts count at least this much, since tables hold fewer than traffic does
_TRUSTED_UNKNOWN_ROWS = 10  # with this many, what they show and the usual cut-off count equally


@dataclass(frozen=True, kw_only=True)
class CutOff:
    confidence: float  # the least that is answered
    coverage: float  # the share of the rows that are answered
    accuracy: float  # on those
    assured: float  # the accuracy less the margin


@dataclass(frozen=True)
class Coverage:
    curve: list[CutOff]  # from the lowest cut-off up, while any row is answered

    def keeping(self, accuracy: float) -> CutOff | None:
        """The lowest cut-off that is likely to keep this accuracy."""
        return next((one for one in self.curve if one.assured >= accuracy), None)

    @property
    def best(self) -> CutOff | None:
        return max(self.curve, key=lambda one: one.assured, default=None)

    @property
    def advice(self) -> dict[float, CutOff | None]:
        return {target: self.keeping(target) for target in _ADVISED}


def coverage(confidences: np.ndarray, is_right: np.ndarray, may_answer: np.ndarray | bool = True) -> Coverage:
    """A row that the model may not answer goes to a person at any cut-off."""
    curve = []
    for least in _STEPS.tolist():
        if count := int((answered := (confidences >= least) & may_answer).sum()):
            right = int(is_right[answered].sum())
            assured = wilson(right, count, 1.0)[0]
            curve.append(
                CutOff(confidence=least, coverage=count / len(is_right), accuracy=right / count, assured=assured)
            )
    return Coverage(curve)


def most_recall(positives: int) -> float:
    """The highest recall that so many rows of a class can assure: that of a threshold at the lowest of them."""
    missed = 1 / (positives + 1)
    return max(0.0, 1 - missed - float(np.sqrt(missed * (1 - missed) / (positives + 2))))


def recall_threshold(margins: np.ndarray, recall: float) -> float | None:
    """What a row's margin must exceed, from the margins of the class's own rows. None if those are too few.

    Below the k-th lowest of n rows lies k / (n + 1) of the class on average, with the spread of a beta distribution.
    """
    if recall > most_recall(count := len(margins)):
        return None
    missed = np.arange(1, count + 1) / (count + 1)
    return float(np.interp(1 - recall, missed + np.sqrt(missed * (1 - missed) / (count + 2)), np.sort(margins))) - 1e-4


def unknown_below(familiarity: np.ndarray, is_right: np.ndarray, is_unknown: np.ndarray) -> float:
    """The familiarity below which a text is best called unknown. `is_right` is of the guesses without any cut-off."""
    if not (count := int(is_unknown.sum())) or is_unknown.all():
        return _USUAL_UNKNOWN_BELOW
    share = max(_LEAST_UNKNOWN_SHARE, count / len(is_unknown))
    gains = np.where(is_unknown, share / count * ~is_right, -(1 - share) / (len(is_unknown) - count) * is_right)
    order = np.argsort(familiarity)
    last = int(np.cumsum([0, *gains[order]]).argmax())  # the rows that are called unknown
    own = float(np.mean([0, *familiarity[order], 1][last : last + 2]))
    return round(_USUAL_UNKNOWN_BELOW + count / (count + _TRUSTED_UNKNOWN_ROWS) * (own - _USUAL_UNKNOWN_BELOW), 6)
