"""Fits `predictor.familiarity`: where the training rows' vectors lie, and how far from there held-out rows fall."""

import numpy as np

from xltune.predictor.familiarity import Familiarity, Region, all_signs, unit_length

MOST_ROWS = 2000  # that a region is made from
_NEIGHBOURS = 3  # rows in a prototype, so that no one text's vector is stored
_MOST_DIRECTIONS = 256
_QUANTILES = 200
_MANY_CLASSES = 20
_LEAST_SPREAD = 1e-3  # of a sign. Less would let rounding, which differs between runtimes, decide.


def fit_region(vectors: np.ndarray) -> Region:
    unit = unit_length(vectors[:: -(-len(vectors) // MOST_ROWS)]).astype(np.float32)
    unit = np.unique(unit, axis=0)
    nearest = np.argsort(-(unit @ unit.T), 1)[:, :_NEIGHBOURS]
    centred = unit_length(unit - unit.mean(0))
    spreads, directions = np.linalg.eigh(centred.T @ centred)
    spreads, directions = np.maximum(spreads[::-1], 0), directions.T[::-1]
    lengths = np.sqrt(spreads / (spreads + spreads.sum() / min(unit.shape) + 1e-12))
    return Region(
        prototypes=unit_length(unit[np.unique(np.sort(nearest, 1), axis=0)].mean(1)),
        centre=unit.mean(0),
        directions=(lengths[:, None] * directions)[:_MOST_DIRECTIONS].astype(np.float32),
    )


def fit_familiarity(region: Region, of_region: np.ndarray, logits: np.ndarray, known: np.ndarray) -> Familiarity:
    """From held-out rows: their logits, and their signs against a region that was made without them.

    Among few classes, one that does not stand out means a mixed text more often than a strange one. So that sign
    counts for less there.
    """
    signs = all_signs(of_region, logits, known)
    shares = [1.0, 0.5, min(1.0, np.log(known.sum()) / np.log(_MANY_CLASSES))]
    weights = shares / np.maximum(signs.std(0), _LEAST_SPREAD)
    count = min(_QUANTILES, len(signs))
    return Familiarity(region, known, weights, np.quantile(signs @ weights, (np.arange(count) + 0.5) / count))
