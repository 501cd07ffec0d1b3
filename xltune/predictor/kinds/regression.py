"""A number an example. The model has one output, which is its prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .task_kind import TaskKind, Threshold

_LEAST_ERRORS = 2.0  # a score is doubted from this many times the typical error


class Regression(TaskKind):
    name = problem_type = head_scope = "regression"
    headline_metric, guess_metric = "eval_pearsonr", "eval_mae"
    decision_flags = ()
    has_labels = False
    title, guess_title, row_score_title = "regression", "Always the mean", "Typical error"
    agreement_title = "Correlation"
    sections = ("scatter",)

    def targets(self, values: Sequence[Any], labels: Sequence[str]) -> np.ndarray:
        return np.array([value or 0.0 for value in values], np.float32)

    def answers(self, decisions: np.ndarray, labels: Sequence[str]) -> list[Any]:
        return decisions.tolist()

    def target_form(self, label_count: int) -> tuple[tuple[int, ...], int | None]:
        return (), None

    def decide(self, logits: np.ndarray, threshold: Threshold = 0.0) -> np.ndarray:
        return logits[:, 0]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.zeros((len(logits), 0))

    def columns(self, logits: np.ndarray, decisions: np.ndarray) -> dict[str, np.ndarray]:
        return {}

    def evidence(self, logits: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return logits[:, 0]

    def importance(self, change: float) -> float:
        """A score is explained by the words that lower it too."""
        return abs(change)

    def metric_names(self, label_count: int) -> tuple[str, ...]:
        return ("eval_pearsonr", "eval_spearmanr", "eval_mse", "eval_mae")

    def _scores(
        self, logits: np.ndarray, decisions: np.ndarray, targets: np.ndarray, positive: int
    ) -> dict[str, float]:
        from scipy.stats import pearsonr, spearmanr

        decisions, targets, scores = decisions.astype(np.float64), targets.astype(np.float64), {}
        if np.isfinite(decisions).all() and np.ptp(decisions) > 0 and np.ptp(targets) > 0:
            scores["eval_pearsonr"] = pearsonr(decisions, targets)[0]
            scores["eval_spearmanr"] = spearmanr(decisions, targets)[0]
        scores["eval_mse"] = np.mean((decisions - targets) ** 2)
        scores["eval_mae"] = np.mean(self.row_scores(decisions, targets))
        return scores

    def row_scores(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.abs(decisions.astype(np.float64) - targets)

    def agreement(self, decisions: np.ndarray, others: np.ndarray) -> float | None:
        return self.score(decisions[:, None], others).get("eval_pearsonr")

    def doubts(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        errors = self.row_scores(self.decide(logits), targets)
        errors /= np.sqrt(np.mean(errors**2)) or 1.0
        return np.where(errors > _LEAST_ERRORS, errors / (1 + errors), 0)

    def mistake(self, logits: np.ndarray, decision: Any, target: Any, labels: Sequence[str]) -> tuple[float, str]:
        error = abs(float(decision) - float(target))
        return error, f"off by {error:,.0f}" if error >= 1000 else f"off by {error:.3g}"

    def constant_logits(self, targets: np.ndarray, label_count: int) -> list[np.ndarray]:
        return [np.array([targets.mean(dtype=np.float64)])]

    def losses_and_slopes(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = logits.astype(np.float64) - targets[:, None]
        return errors[:, 0] ** 2, 2 * errors

    def surprise(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """Errors are taken to be normal, of the spread that fits best."""
        return len(targets) / 2 * float(np.log(super().surprise(logits, targets) + 1e-30))

    def standardised(self, targets: np.ndarray) -> tuple[np.ndarray, float, float]:
        scale, offset = float(targets.std(dtype=np.float64)) or 1.0, float(targets.mean(dtype=np.float64))
        return (targets - offset) / scale, scale, offset

    def inverse_penalty(self, label_count: int, *, of_vectors: bool) -> float:
        return 0.5

    def loss(self, tf: Any, logits: Any, dense_targets: Any) -> Any:
        return tf.reduce_mean(tf.square(logits - dense_targets), -1)

    def loss_unit(self, scale: float) -> float:
        """As if the scores were standardised."""
        return scale**2

    def activation(self, tf: Any, logits: Any) -> Any:
        return None


KIND = Regression()
