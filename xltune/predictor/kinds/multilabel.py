"""Any number of labels an example. A target is a row of 0 and 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .task_kind import TaskKind, Threshold

_THRESHOLDS = np.linspace(-3, 1.5, 46)
_TRUSTED_EXAMPLES = 30  # of a label: with this many, its own threshold and the shared one count equally


class MultiLabel(TaskKind):
    name = "multilabel"
    headline_metric = guess_metric = "eval_micro_f1"
    problem_type = "multi_label_classification"
    several_labels = True
    title, guess_title, row_score_title = "multi-label, {} labels", "Most frequent labels", "Exact match"
    label_nouns = ("label", "labels")
    distillation_temperature = 2.0  # squared error would be spent on the logits of the many absent labels

    def targets(self, values: Sequence[Any], labels: Sequence[str]) -> np.ndarray:
        number = {label: index for index, label in enumerate(labels)}
        rows = np.zeros((len(values), len(number)), np.int32)
        for row, value in zip(rows, values, strict=True):
            row[[number[label] for label in value or ()]] = 1
        return rows

    def answers(self, decisions: np.ndarray, labels: Sequence[str]) -> list[Any]:
        return [[labels[index] for index in np.flatnonzero(row).tolist()] for row in decisions]

    def target_form(self, label_count: int) -> tuple[tuple[int, ...], int | None]:
        return (label_count,), 2

    def has_label(self, targets: np.ndarray, label: int) -> np.ndarray:
        return targets[:, label] > 0

    def decide(self, logits: np.ndarray, threshold: Threshold = 0.0) -> np.ndarray:
        return (logits > threshold).astype(np.int8)

    def fit_thresholds(self, logits: np.ndarray, targets: np.ndarray, metric: str) -> tuple[float, ...]:
        """For the best micro F1. A rare label stays near the best shared threshold."""
        predicted = np.stack([(logits > threshold).sum(0) for threshold in _THRESHOLDS])  # [thresholds, labels]
        right = np.stack([((logits > threshold) & (targets > 0)).sum(0) for threshold in _THRESHOLDS])
        f1 = 2 * right.sum(1) / np.maximum(predicted.sum(1) + targets.sum(), 1)
        # Among equally good thresholds, the one nearest to what is already known is taken.
        shared = _THRESHOLDS[np.argmax(f1 - 1e-9 * np.abs(_THRESHOLDS))]
        gains = right - f1.max() / 2 * predicted  # a prediction raises F1 if it is right more often than half of F1
        own = _THRESHOLDS[np.argmax(gains - 1e-9 * np.abs(_THRESHOLDS - shared)[:, None], 0)]
        trust = targets.sum(0) / (targets.sum(0) + _TRUSTED_EXAMPLES)
        return tuple(round(float(value), 4) for value in shared + trust * (own - shared))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.exp(-np.logaddexp(0.0, -np.asarray(logits, np.float64)))

    def columns(self, logits: np.ndarray, decisions: np.ndarray) -> dict[str, np.ndarray]:
        """A prediction is right only if every one of its labels is."""
        probabilities = self.probabilities(logits)
        return {"confidence": np.where(decisions, probabilities, 1 - probabilities).prod(1)}

    def evidence(self, logits: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return logits @ decision if decision.any() else -np.logaddexp.reduce(logits, 1)

    def metric_names(self, label_count: int) -> tuple[str, ...]:
        return ("eval_micro_f1", "eval_macro_f1", "eval_accuracy")

    def _scores(
        self, logits: np.ndarray, decisions: np.ndarray, targets: np.ndarray, positive: int
    ) -> dict[str, float]:
        from sklearn.metrics import f1_score

        scores = {}
        if targets.any() or decisions.any():
            for average in ("micro", "macro"):
                # scikit-learn takes a single column for two classes, and would average over both.
                mode = average if targets.shape[1] > 1 else "binary"
                scores[f"eval_{average}_f1"] = f1_score(targets.astype(np.int8), decisions, average=mode)
        scores["eval_accuracy"] = np.mean(self.is_right(decisions, targets))
        return scores

    def mistake(self, logits: np.ndarray, decision: Any, target: Any, labels: Sequence[str]) -> tuple[float, str]:
        """By the wrong label that the model is surest of."""
        log_odds = np.where(decision != target, np.where(decision, logits, -logits), -np.inf)
        label = int(log_odds.argmax())
        sure, verb = self.probabilities(log_odds[label]), "applies" if decision[label] else "does not apply"
        return float(log_odds[label]), f"{min(float(sure), 0.999):.1%} sure that {labels[label]} {verb}"

    def constant_logits(self, targets: np.ndarray, label_count: int) -> list[np.ndarray]:
        """The most frequent label alone, and the most frequent set of labels, which may be empty."""
        packed = np.ascontiguousarray(np.packbits(targets.astype(bool), axis=1))
        # As one opaque value a row, which sorts far faster than np.unique(axis=0).
        _, first, counts = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True)
        return [np.arange(label_count) == targets.sum(axis=0).argmax(), targets[first[counts.argmax()]]]

    def losses_and_slopes(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (np.logaddexp(0.0, logits) - logits * targets).sum(1), self.probabilities(logits) - targets

    def balancing_weights(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A row with several labels counts by their mean rarity. Having no label counts as one more."""
        rarity, count = 1 / np.maximum(weights @ targets, 1e-30), targets.sum(1)
        of_none = 1 / max(weights[count == 0].sum(), 1e-30)
        return weights * np.where(count > 0, targets @ rarity / np.maximum(count, 1), of_none)

    def starting_bias(self, targets: np.ndarray) -> np.ndarray:
        """Each label's odds. From even odds, the first steps teach the pooler to say "no" to everything, for good."""
        present = targets.sum(0)
        return np.log((present + 0.5) / (len(targets) - present + 0.5)).astype(np.float32)

    def loss(self, tf: Any, logits: Any, dense_targets: Any) -> Any:
        return tf.reduce_mean(tf.math.softplus(logits) - logits * dense_targets, -1)

    def activation(self, tf: Any, logits: Any) -> Any:
        return tf.sigmoid(logits)


KIND = MultiLabel()
