"""One label an example. A target is the label's number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .task_kind import TaskKind, Threshold

# A table is skewed if it has so many rows of its largest class for each of a small one.
_SKEWED_PAIR, _SKEWED_CLASSES = 4, 10
_PRIOR_SHARES = np.linspace(0, 1, 11)


class Classification(TaskKind):
    name = "classification"
    headline_metric = guess_metric = "eval_accuracy"
    problem_type = "single_label_classification"
    decision_flags = (*TaskKind.decision_flags, "unknown_label")
    title, guess_title = "{} classes", "Majority class"

    def targets(self, values: Sequence[Any], labels: Sequence[str]) -> np.ndarray:
        """A label that the task lacks gets the number after the last."""
        number = {label: index for index, label in enumerate(labels)}
        return np.array([0 if value is None else number.get(value, len(labels)) for value in values], np.int32)

    def answers(self, decisions: np.ndarray, labels: Sequence[str]) -> list[Any]:
        return [labels[index] for index in decisions.tolist()]

    def classes(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def decide(self, logits: np.ndarray, threshold: Threshold = 0.0) -> np.ndarray:
        """One number is the lead that the second of two classes needs, and has no effect on three or more."""
        if np.ndim(threshold):
            return (logits - threshold).argmax(1)
        return (margin(logits) > threshold).astype(np.int64) if logits.shape[1] == 2 else logits.argmax(1)

    def thresholds(self, own: Sequence[float], given: float) -> Threshold:
        if len(own) == 2:
            return own[1] - own[0] + given
        return np.array(own) if len(own) else given

    def fit_thresholds(self, logits: np.ndarray, targets: np.ndarray, metric: str) -> tuple[float, ...]:
        """For F1, a rare class needs a head start: a share of its log frequency (Menon et al. 2021).

        Neighbouring shares are averaged, since F1 jumps with each row of a rare class.
        """
        if metric not in ("eval_f1", "eval_macro_f1"):
            return ()
        from sklearn.metrics import f1_score

        counts = np.bincount(targets, minlength=logits.shape[1])
        rarity = np.log(np.where(counts, counts, counts.max()) / counts.max())
        found = [f1_score(targets, self.decide(logits, share * rarity), average="macro") for share in _PRIOR_SHARES]
        share = _PRIOR_SHARES[np.convolve(np.pad(found, 2, "edge"), [1, 2, 3, 2, 1], "valid").argmax()]
        return tuple(np.round(share * rarity, 4).tolist()) if share else ()

    def margins(self, logits: np.ndarray, thresholds: np.ndarray, label: int) -> np.ndarray:
        return logits[:, label] - np.delete(logits - thresholds, label, 1).max(1)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        logits = np.asarray(logits, np.float64)
        with np.errstate(invalid="ignore"):
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)

    def columns(self, logits: np.ndarray, decisions: np.ndarray) -> dict[str, np.ndarray]:
        return {"confidence": self.probabilities(logits)[np.arange(len(decisions)), decisions]}

    def evidence(self, logits: np.ndarray, decision: np.ndarray) -> np.ndarray:
        return logits[:, decision] - np.logaddexp.reduce(np.delete(logits, decision, 1), 1)

    def metric_names(self, label_count: int) -> tuple[str, ...]:
        of_two = ("eval_f1", "eval_auc", "eval_average_precision") if label_count == 2 else ()
        return ("eval_accuracy", "eval_macro_f1", "eval_mcc", *of_two)

    def suitable_metric(self, targets: np.ndarray, label_count: int) -> str:
        """Accuracy hardly notices a model that never finds the small classes."""
        counts = np.bincount(targets)
        counts = counts[counts > 0]
        if label_count == 2:
            return "eval_f1" if counts.max() >= _SKEWED_PAIR * counts.min() else self.headline_metric
        is_skewed = counts.max() >= _SKEWED_CLASSES * np.quantile(counts, 0.25)
        return "eval_macro_f1" if is_skewed else self.headline_metric

    def _scores(
        self, logits: np.ndarray, decisions: np.ndarray, targets: np.ndarray, positive: int
    ) -> dict[str, float]:
        from sklearn.metrics import average_precision_score, f1_score, matthews_corrcoef, roc_auc_score

        scores = {
            "eval_accuracy": float(np.mean(decisions == targets)),
            "eval_macro_f1": f1_score(targets, decisions, average="macro"),
        }
        if (targets != targets[0]).any():
            scores["eval_mcc"] = matthews_corrcoef(targets, decisions)
        if logits.shape[1] == 2:
            wanted, found = targets == positive, decisions == positive
            if wanted.any() or found.any():
                scores["eval_f1"] = f1_score(wanted, found)
            if 0 < wanted.sum() < len(wanted) and np.isfinite(logits).all():
                scores["eval_auc"] = roc_auc_score(wanted, margin(logits, positive))
                scores["eval_average_precision"] = average_precision_score(wanted, margin(logits, positive))
        return scores

    def mistake(self, logits: np.ndarray, decision: Any, target: Any, labels: Sequence[str]) -> tuple[float, str]:
        """Its size is in log odds, since probabilities near 1 would tie."""
        sure = self.probabilities(logits[None])[0, decision]
        return float(self.evidence(logits[None], decision)[0]), f"{min(sure, 0.999):.1%} sure"

    def stated_and_true(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the second of two classes, or of the likeliest of several."""
        stated = self.probabilities(logits)
        return (stated[:, 1], targets == 1) if logits.shape[1] == 2 else (stated.max(1), stated.argmax(1) == targets)

    def constant_logits(self, targets: np.ndarray, label_count: int) -> list[np.ndarray]:
        return [np.arange(label_count) == np.bincount(targets, minlength=label_count)[:label_count].argmax()]

    def losses_and_slopes(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = logits - logits.max(axis=1, keepdims=True)  # of the logits' own precision, which a solver may lower
        right = (np.arange(len(targets)), targets)
        losses = -slopes[right].astype(np.float64)
        totals = np.exp(slopes, out=slopes).sum(axis=1, keepdims=True)
        slopes /= totals
        slopes[right] -= 1
        return losses + np.log(totals[:, 0]), slopes

    def mean_loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float(self.losses_and_slopes(logits, targets)[0].mean())

    def without_shared_part(self, logits: np.ndarray) -> np.ndarray:
        return logits - logits.mean(1, keepdims=True)

    def inverse_penalty(self, label_count: int, *, of_vectors: bool) -> float:
        """Telling many classes apart takes larger weights. Two columns for two classes would halve the penalty."""
        usual = float(np.clip(label_count / 2, 1, 30)) if of_vectors else 20.0
        return usual / 2 if label_count == 2 else usual

    def balancing_weights(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights / np.maximum(np.bincount(targets, weights), 1e-30)[targets]

    def dense_targets(self, tf: Any, targets: Any, outputs: int) -> Any:
        return tf.one_hot(targets, outputs)

    def loss(self, tf: Any, logits: Any, dense_targets: Any) -> Any:
        return -tf.reduce_sum(dense_targets * tf.nn.log_softmax(logits), -1)

    def activation(self, tf: Any, logits: Any) -> Any:
        return tf.nn.softmax(logits)


def margin(logits: np.ndarray, positive: int = 1) -> np.ndarray:
    """Log odds of one of two classes. Unlike its probability, this does not saturate into ties."""
    with np.errstate(invalid="ignore"):
        return logits[:, positive].astype(np.float64) - logits[:, 1 - positive]


KIND = Classification()
