"""Boosted trees that correct given logits, under the task's own loss. scikit-learn grows each tree.

Its own boosting cannot start from logits, and grows a tree for every class in every round.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xltune.linear.solver import Labelled
from xltune.predictor.column_model import Trees

_DEPTH, _RATE, _PENALTY = 3, 0.08, 5.0
_ROW_SHARE, _MOST_ROWS, _FEATURE_SHARE = 0.7, 3000, 0.3  # that one tree sees
_SKETCH = 8  # with more outputs, splits are chosen on so many random mixes of them (Iosipoi and Vakhrushev 2022)


def grown(inputs: np.ndarray, widths: np.ndarray, start: np.ndarray, labelled: Labelled) -> Iterator[Trees]:
    """One tree after another, without end. `widths` has that of each input's thresholds."""
    import sklearn
    from sklearn.tree import DecisionTreeRegressor

    kind, rng, logits = labelled.task.rules, np.random.default_rng(0), start.astype(np.float64)
    rows, outputs = logits.shape
    weights = np.ones(rows) if labelled.weights is None else labelled.weights
    while True:
        some = rng.permutation(rows)[: min(_MOST_ROWS, int(np.ceil(_ROW_SHARE * rows)))]
        slopes = kind.losses_and_slopes(logits[some], labelled.targets[some])[1] * weights[some, None]
        stated = kind.probabilities(logits[some])
        curvatures = (stated * (1 - stated) if stated.size else np.full(slopes.shape, 2.0)) * weights[some, None]
        grower = DecisionTreeRegressor(
            max_depth=_DEPTH,
            min_samples_leaf=int(np.clip(rows / 50, 3, 20)),
            max_features=max(_FEATURE_SHARE, min(1.0, 8 / inputs.shape[1])),
            random_state=rng.integers(2**31),
        )
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            grower.fit(inputs[some], slopes if outputs <= _SKETCH else slopes @ rng.normal(size=(outputs, _SKETCH)))
        features, thresholds = _as_heap(grower.tree_)
        tree = Trees(features, thresholds, widths[features], np.zeros((1, 2**_DEPTH, outputs), np.float32))
        shares = tree.shares(inputs)[:, 0]
        tree.leaves[0] = -_RATE * (shares[some].T @ slopes) / (shares[some].T @ curvatures + _PENALTY)
        logits += shares @ tree.leaves[0]
        yield tree


def together(trees: Sequence[Trees], factor: float) -> Trees:
    features, thresholds, widths, leaves = (
        np.concatenate(part) for part in zip(*(vars(t).values() for t in trees), strict=True)
    )
    return Trees(features, thresholds, widths, leaves * np.float32(factor))


def _as_heap(tree: Any) -> tuple[np.ndarray, np.ndarray]:
    """Below a leaf that comes early, every row goes left."""
    left, right, feature, threshold = tree.children_left, tree.children_right, tree.feature, tree.threshold
    count = 2**_DEPTH - 1
    features, thresholds, nodes = np.zeros((1, count), np.int32), np.full((1, count), np.inf, np.float32), {0: 0}
    for place in range(count):
        if (node := nodes.get(place)) is not None and left[node] >= 0:
            features[0, place], thresholds[0, place] = feature[node], threshold[node]
            nodes |= {2 * place + 1: left[node], 2 * place + 2: right[node]}
    return features, thresholds
