"""How much each training example counts in the loss."""

import numpy as np

from xltune.data.store import Batch
from xltune.processors import Task, UserError


def example_weights(columns: Batch, task: Task, *, balanced: bool) -> np.ndarray:
    """Weights with a mean of 1, so that the loss keeps its scale."""
    weights = columns["weight"].astype(np.float64)
    if balanced:
        if (changed := task.rules.balancing_weights(columns["label_ids"], weights)) is None:
            raise UserError(f"--class_weights needs classes, but the task is {task.kind}. Use --weight_column.")
        weights = changed
    if not weights.any():
        raise UserError("Every training example has the weight 0, so there is nothing to learn from.")
    return (weights / weights.mean()).astype(np.float32)
