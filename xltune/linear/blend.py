"""From held-out rows: how much the encoder and the n-grams each count, and a threshold for each label.

There may be fewer than a hundred such rows, so every number is drawn towards a value that is usually right.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from xltune.linear.solver import spread_of
from xltune.predictor.kinds import TaskKind

_USUAL_NGRAM_SHARE, _SHARE_SPREAD = 0.2, 0.15
_LOG_SCALE_SPREAD, _OFFSET_SPREAD = 0.5, 1.0
_ALONE = 0.95  # from this share on, the n-grams stand alone
_THRESHOLDS = np.linspace(-3, 1.5, 46)
_TRUSTED_EXAMPLES = 30  # of a label: with this many, its own threshold and the shared one count equally


@dataclass(frozen=True)
class Blend:
    """The logits are `encoder` times the encoder's, plus `ngrams` times the n-grams', plus `offset`."""

    encoder: float = 1.0
    ngrams: float = 0.0
    offset: float = 0.0

    def logits(self, of_encoder: np.ndarray, of_ngrams: np.ndarray | None) -> np.ndarray:
        return self.encoder * of_encoder + self.offset + (0 if of_ngrams is None else self.ngrams * of_ngrams)


def fit_blend(kind: TaskKind, encoder: np.ndarray, ngrams: np.ndarray | None, targets: np.ndarray) -> Blend:
    """The n-grams join only if they lower the loss on these rows."""
    spread, mean = spread_of(targets)

    def blend_of(share: float, log_scale: float, offset: float) -> Blend:
        scale = float(np.exp(log_scale))
        if not kind.has_labels:  # scores are scaled around their mean, and moved in units of their spread
            offset = offset * spread + (1 - scale) * mean
        return Blend(scale * (1 - share), scale * share, offset if kind.several_labels or not kind.has_labels else 0.0)

    def surprise(blend: Blend) -> float:
        """The negative log likelihood. Errors in scores are taken to be normal, of the spread that fits best."""
        total = float(kind.losses_and_slopes(blend.logits(encoder, ngrams), targets)[0].sum())
        return total if kind.has_labels else len(targets) / 2 * float(np.log(total + 1e-30))

    def best(least_share: float, most_share: float) -> Blend:
        def cost(values: np.ndarray) -> float:
            distances = (values - [_USUAL_NGRAM_SHARE, 0, 0]) / [_SHARE_SPREAD, _LOG_SCALE_SPREAD, _OFFSET_SPREAD]
            return surprise(blend_of(*values)) + float(distances @ distances) / 2

        bounds = [(least_share, most_share), (-4, 4), (-5, 5)]
        start = [np.clip(_USUAL_NGRAM_SHARE, least_share, most_share), 0, 0]
        return blend_of(*map(float, scipy.optimize.minimize(cost, start, method="L-BFGS-B", bounds=bounds).x))

    encoder = encoder.astype(np.float64)
    without = best(0, 0)
    if ngrams is None:
        return without
    ngrams = ngrams.astype(np.float64)
    joined = best(0, 1 if kind.has_labels else 0.9)  # a student takes the size of scores from the encoder's part
    if joined.ngrams >= _ALONE * (joined.encoder + joined.ngrams):
        joined = best(1, 1)
    return joined if surprise(joined) < surprise(without) else without


def fit_thresholds(logits: np.ndarray, targets: np.ndarray) -> tuple[float, ...]:
    """The logit that each label must exceed, for the best micro F1. A rare label stays near the best shared one."""
    predicted = np.stack([(logits > threshold).sum(0) for threshold in _THRESHOLDS])  # [thresholds, labels]
    right = np.stack([((logits > threshold) & (targets > 0)).sum(0) for threshold in _THRESHOLDS])
    f1 = 2 * right.sum(1) / np.maximum(predicted.sum(1) + targets.sum(), 1)
    # Among equally good thresholds, the one nearest to what is already known is taken.
    shared = _THRESHOLDS[np.argmax(f1 - 1e-9 * np.abs(_THRESHOLDS))]
    gains = right - f1.max() / 2 * predicted  # a prediction raises F1 if it is right more often than half of F1
    own = _THRESHOLDS[np.argmax(gains - 1e-9 * np.abs(_THRESHOLDS - shared)[:, None], 0)]
    trust = targets.sum(0) / (targets.sum(0) + _TRUSTED_EXAMPLES)
    return tuple(round(float(value), 4) for value in shared + trust * (own - shared))
