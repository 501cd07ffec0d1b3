"""One label an example. A target is the label's number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xltune.predictor.kinds.task_kind import TaskKind, Threshold


class Classification(TaskKind):
    name = "classification"
    headline_metric = "eval_accuracy"
    problem_type = "single_label_classification"

    def targets(self, values: Sequence[Any], labels: Sequence[str]) -> np.ndarray:
        number = {label: index for index, label in enumerate(labels)}
        return np.array([0 if value is None else number[value] for value in values], np.int32)

    def answers(self, decisions: np.ndarray, labels: Sequence[str]) -> list[Any]:
        return [labels[index] for index in decisions]

    def decide(self, logits: np.ndarray, threshold: Threshold = 0.0) -> np.ndarray:
        """The threshold has no effect on three or more classes."""
        return (margin(logits) > threshold).astype(np.int64) if logits.shape[1] == 2 else logits.argmax(axis=1)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        logits = np.asarray(logits, np.float64)
        with np.errstate(invalid="ignore"):
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)

    def losses_and_slopes(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, right = self.probabilities(logits), (np.arange(len(targets)), targets)
        losses = -np.log(np.maximum(slopes[right], 1e-300))
        slopes[right] -= 1
        return losses, slopes

    def metric_names(self, label_count: int) -> tuple[str, ...]:
        return ("eval_accuracy", "eval_macro_f1", "eval_mcc", *(("eval_f1", "eval_auc") if label_count == 2 else ()))

    def _scores(self, logits: np.ndarray, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        from sklearn.metrics import f1_score, matthews_corrcoef, roc_auc_score

        scores = {
            "eval_accuracy": float(np.mean(predictions == targets)),
            "eval_macro_f1": f1_score(targets, predictions, average="macro"),
        }
        several_classes = (targets != targets[0]).any()
        if several_classes:
            scores["eval_mcc"] = matthews_corrcoef(targets, predictions)
        if logits.shape[1] == 2:
            if targets.any() or predictions.any():
                scores["eval_f1"] = f1_score(targets, predictions)
            if several_classes and np.isfinite(logits).all():
                scores["eval_auc"] = roc_auc_score(targets, margin(logits))
        return scores

    def constant_logits(self, targets: np.ndarray, label_count: int) -> list[np.ndarray]:
        return [np.arange(label_count) == np.bincount(targets).argmax()]

    def dense_targets(self, tf: Any, targets: Any, outputs: int) -> Any:
        return tf.one_hot(targets, outputs)

    def loss(self, tf: Any, logits: Any, dense_targets: Any) -> Any:
        return -tf.reduce_sum(dense_targets * tf.nn.log_softmax(logits), -1)

    def activation(self, tf: Any, logits: Any) -> Any:
        return tf.nn.softmax(logits)


def margin(logits: np.ndarray) -> np.ndarray:
    """Log odds of the second of two classes. Unlike its probability, this does not saturate into ties."""
    with np.errstate(invalid="ignore"):
        return logits[:, 1].astype(np.float64) - logits[:, 0]
