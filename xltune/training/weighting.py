"""How much each training example counts in the loss."""

import numpy as np

from xltune.data.store import Batch
from xltune.processors import Task, UserError


def example_weights(columns: Batch, task: Task, *, balanced: bool) -> np.ndarray:
    """Weights with a mean of 1, so that the loss keeps its scale. Several labels count by their mean rarity."""
    weights, labels = columns["weight"].astype(np.float64), columns["label_ids"]
    if balanced and task.rules.several_labels:
        rarity, count = 1 / np.maximum(weights @ labels, 1e-30), labels.sum(1)
        weights *= np.where(
            count > 0, labels @ rarity / np.maximum(count, 1), 1 / max(weights[count == 0].sum(), 1e-30)
        )
    elif balanced:
        weights /= np.maximum(np.bincount(labels, weights), 1e-30)[labels]
    if not weights.any():
        raise UserError("Every training example has the weight 0, so there is nothing to learn from.")
    return (weights / weights.mean()).astype(np.float32)
