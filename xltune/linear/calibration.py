"""What held-out rows add to a trained network: a blend with n-grams, a temperature, and thresholds."""

from dataclasses import dataclass

import numpy as np

from xltune.linear.blend import Blend, fit_blend
from xltune.processors import Task

_PARTS = 5
_MOST_LOGITS, _FEWEST_ROWS = 100_000, 200  # that a blend is fitted on. It has three numbers.


@dataclass(frozen=True)
class Calibration:
    blend: Blend
    thresholds: tuple[float, ...]
    # Of each held-out row, by a calibration of the other rows. These can be scored: the fit has not seen them.
    logits: np.ndarray
    guesses: np.ndarray


def calibrate(
    task: Task, of_network: np.ndarray, of_ngrams: np.ndarray | None, targets: np.ndarray, threshold: float | None
) -> Calibration:
    """A `threshold` that the user gave stands in place of fitted ones."""
    kind, classes = task.rules, task.rules.classes(targets)
    order = np.random.default_rng(0).permutation(len(targets))
    teaching = order if classes is None else order[classes[order] < len(task.labels)]  # not those of unknown labels

    def blended(blend: Blend, rows: np.ndarray) -> np.ndarray:
        return blend.logits(of_network[rows], None if of_ngrams is None else of_ngrams[rows])

    def fit(rows: np.ndarray) -> tuple[Blend, tuple[float, ...]]:
        if not len(rows):
            return Blend(), ()
        some = rows[: max(_FEWEST_ROWS, _MOST_LOGITS // of_network.shape[1])]
        blend = fit_blend(kind, of_network[some], None if of_ngrams is None else of_ngrams[some], targets[some])
        return blend, kind.fit_thresholds(blended(blend, rows), targets[rows], task.metric) if threshold is None else ()

    logits, guesses = np.zeros_like(of_network), kind.decide(of_network).copy()
    for inside in filter(len, np.array_split(order, _PARTS)):
        blend, thresholds = fit(teaching[~np.isin(teaching, inside)])
        logits[inside] = blended(blend, inside)
        guesses[inside] = kind.decide(logits[inside], kind.thresholds(thresholds, threshold or 0.0))
    return Calibration(*fit(teaching), logits, guesses)
