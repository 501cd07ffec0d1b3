"""From held-out rows: how much the encoder's logits and the n-grams' each count.

There may be fewer than a hundred such rows, so every number is drawn towards a value that is usually right.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from xltune.predictor.kinds import TaskKind

_USUAL_NGRAM_SHARE, _SHARE_SPREAD = 0.2, 0.15
_LOG_SCALE_SPREAD, _OFFSET_SPREAD = 0.5, 1.0
_ALONE = 0.95  # from this share on, the n-grams stand alone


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
    _, spread, mean = kind.standardised(targets)
    most_offset = 5 if kind.without_shared_part(np.ones((1, encoder.shape[1]))).any() else 0  # or it has no effect

    def blend_of(share: float, log_scale: float, offset: float) -> Blend:
        """Scores are scaled around their mean, and moved in units of their spread."""
        scale = float(np.exp(log_scale))
        return Blend(scale * (1 - share), scale * share, offset * spread + (1 - scale) * mean)

    def surprise(blend: Blend) -> float:
        return kind.surprise(blend.logits(encoder, ngrams), targets)

    def best(least_share: float, most_share: float) -> Blend:
        def cost(values: np.ndarray) -> float:
            distances = (values - [_USUAL_NGRAM_SHARE, 0, 0]) / [_SHARE_SPREAD, _LOG_SCALE_SPREAD, _OFFSET_SPREAD]
            return surprise(blend_of(*values)) + float(distances @ distances) / 2

        bounds = [(least_share, most_share), (-4, 4), (-most_offset, most_offset)]
        start = [np.clip(_USUAL_NGRAM_SHARE, least_share, most_share), 0, 0]
        return blend_of(*map(float, scipy.optimize.minimize(cost, start, method="L-BFGS-B", bounds=bounds).x))

    encoder = encoder.astype(np.float64)
    without = best(0, 0)
    if ngrams is None:
        return without
    ngrams = ngrams.astype(np.float64)
    joined = best(0, 1 if spread == 1 else 0.9)  # a student takes the size of scores from the encoder's part
    if joined.ngrams >= _ALONE * (joined.encoder + joined.ngrams):
        joined = best(1, 1)
    return joined if surprise(joined) < surprise(without) else without
