"""Whether the model's probabilities can be taken at their word."""

from dataclasses import dataclass

import numpy as np

from xltune.predictor.kinds import TaskKind

_BINS = 10
_CHUNK_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """An entry for each tenth of the probability range that holds any prediction."""

    stated: np.ndarray  # the mean probability
    observed: np.ndarray  # the share that came true
    counts: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.stated - self.observed), weights=self.counts))


def calibration(kind: TaskKind, logits: np.ndarray, targets: np.ndarray) -> Calibration:
    sums = np.zeros((3, _BINS))
    for start in range(0, len(targets), _CHUNK_ROWS):
        stated, true = kind.stated_and_true(logits[start : start + _CHUNK_ROWS], targets[start : start + _CHUNK_ROWS])
        bins = np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], stated)
        sums += [np.bincount(bins, weights, _BINS) for weights in (stated, true, None)]
    stated, true, counts = sums[:, sums[2] > 0]
    return Calibration(stated=stated / counts, observed=true / counts, counts=counts.astype(np.int64))
