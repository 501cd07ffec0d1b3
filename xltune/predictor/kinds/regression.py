"""A number an example. The model has one output, which is its prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xltune.predictor.kinds.task_kind import TaskKind, Threshold
from xltune.processors.errors import UserError


class Regression(TaskKind):
    name = "regression"
    headline_metric = "eval_pearsonr"
    problem_type = "regression"
    has_labels = False

    def targets(self, values: Sequence[Any], labels: Sequence[str]) -> np.ndarray:
        return np.array([value or 0.0 for value in values], np.float32)

    def answers(self, decisions: np.ndarray, labels: Sequence[str]) -> list[Any]:
        return decisions.tolist()

    def decide(self, logits: np.ndarray, threshold: Threshold = 0.0) -> np.ndarray:
        return logits[:, 0]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        raise UserError("A regression model has no probabilities. Use predict.")

    def losses_and_slopes(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = logits.astype(np.float64) - targets[:, None]
        return errors[:, 0] ** 2, 2 * errors

    def metric_names(self, label_count: int) -> tuple[str, ...]:
        return ("eval_pearsonr", "eval_spearmanr", "eval_mse")

    def _scores(self, logits: np.ndarray, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        from scipy.stats import pearsonr, spearmanr

        predictions, targets, scores = predictions.astype(np.float64), targets.astype(np.float64), {}
        if np.isfinite(predictions).all() and np.ptp(predictions) > 0 and np.ptp(targets) > 0:
            scores["eval_pearsonr"] = pearsonr(predictions, targets)[0]
            scores["eval_spearmanr"] = spearmanr(predictions, targets)[0]
        scores["eval_mse"] = np.mean((predictions - targets) ** 2)
        return scores

    def constant_logits(self, targets: np.ndarray, label_count: int) -> list[np.ndarray]:
        return [np.array([targets.mean(dtype=np.float64)])]

    def loss(self, tf: Any, logits: Any, dense_targets: Any) -> Any:
        return tf.reduce_mean(tf.square(logits - dense_targets), -1)

    def activation(self, tf: Any, logits: Any) -> Any:
        return logits
