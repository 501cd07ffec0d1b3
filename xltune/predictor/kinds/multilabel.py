"""Any number of labels an example. A target is a row of 0 and 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xltune.predictor.kinds.task_kind import TaskKind, Threshold


class MultiLabel(TaskKind):
    name = "multilabel"
    headline_metric = "eval_micro_f1"
    problem_type = "multi_label_classification"
    several_labels = True

    def targets(self, values: Sequence[Any], labels: Sequence[str]) -> np.ndarray:
        number = {label: index for index, label in enumerate(labels)}
        rows = np.zeros((len(values), len(number)), np.int32)
        for row, value in zip(rows, values, strict=True):
            row[[number[label] for label in value or ()]] = 1
        return rows

    def answers(self, decisions: np.ndarray, labels: Sequence[str]) -> list[Any]:
        return [[labels[index] for index in np.flatnonzero(row).tolist()] for row in decisions]

    def decide(self, logits: np.ndarray, threshold: Threshold = 0.0) -> np.ndarray:
        return (logits > threshold).astype(np.int8)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.exp(-np.logaddexp(0.0, -np.asarray(logits, np.float64)))

    def losses_and_slopes(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (np.logaddexp(0.0, logits) - logits * targets).sum(1), self.probabilities(logits) - targets

    def metric_names(self, label_count: int) -> tuple[str, ...]:
        return ("eval_micro_f1", "eval_macro_f1", "eval_accuracy")

    def _scores(self, logits: np.ndarray, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        from sklearn.metrics import f1_score

        scores = {}
        if targets.any() or predictions.any():
            for average in ("micro", "macro"):
                # scikit-learn takes a single column for two classes, and would average over both.
                mode = average if targets.shape[1] > 1 else "binary"
                scores[f"eval_{average}_f1"] = f1_score(targets.astype(np.int8), predictions, average=mode)
        scores["eval_accuracy"] = np.mean((predictions == targets).all(axis=1))
        return scores

    def constant_logits(self, targets: np.ndarray, label_count: int) -> list[np.ndarray]:
        """The most frequent label alone, and the most frequent set of labels, which may be empty."""
        packed = np.ascontiguousarray(np.packbits(targets.astype(bool), axis=1))
        # As one opaque value a row, which sorts far faster than np.unique(axis=0).
        _, first, counts = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True)
        return [np.arange(label_count) == targets.sum(axis=0).argmax(), targets[first[counts.argmax()]]]

    def loss(self, tf: Any, logits: Any, dense_targets: Any) -> Any:
        return tf.reduce_mean(tf.math.softplus(logits) - logits * dense_targets, -1)

    def activation(self, tf: Any, logits: Any) -> Any:
        return tf.sigmoid(logits)
