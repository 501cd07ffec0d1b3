"""How much of the work the model does, and how well, if its unsure rows go to a person."""

from dataclasses import dataclass

import numpy as np

_TABLED = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_TARGETS = (0.9, 0.95, 0.99)


@dataclass(frozen=True, kw_only=True)
class CutOff:
    confidence: float  # the least that is answered
    coverage: float  # the share of the rows that are answered
    accuracy: float  # on those
    assured: float  # the accuracy less its standard error


@dataclass(frozen=True, kw_only=True)
class Coverage:
    curve: list[CutOff]  # in steps of 0.01, while any row is answered
    table: list[CutOff]
    advice: dict[float, CutOff | None]  # for each target accuracy, the lowest cut-off that is likely to keep it


def coverage(confidences: np.ndarray, is_right: np.ndarray) -> Coverage:
    curve = []
    for least in np.arange(100) / 100:
        if count := int((answered := confidences >= least).sum()):
            share = float(is_right[answered].mean())
            # Wilson's lower bound, at one standard error: unlike the usual one, it is below 1 when no row is wrong.
            assured = (share + 0.5 / count - np.sqrt(share * (1 - share) / count + 0.25 / count**2)) / (1 + 1 / count)
            curve.append(
                CutOff(confidence=float(least), coverage=count / len(is_right), accuracy=share, assured=assured)
            )
    return Coverage(
        curve=curve,
        table=[one for one in curve if one.confidence in _TABLED],
        advice={target: next((one for one in curve if one.assured >= target), None) for target in _TARGETS},
    )
