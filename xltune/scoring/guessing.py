"""A model's scores against those of answers that ignore the text."""

from collections.abc import Sequence

import numpy as np

from xltune.predictor.kinds import KINDS, TaskKind
from xltune.predictor.kinds.task_kind import Threshold
from xltune.settings.metric_names import lower_is_better


def baseline(kind: str, targets: np.ndarray, n_labels: int) -> dict[str, float]:
    """The scores of the majority class or the mean. Where a kind has several such answers, the best of each metric."""
    best: dict[str, float] = {}
    for answer in KINDS[kind].constant_logits(targets, n_labels) if len(targets) else []:
        for name, value in KINDS[kind].score(np.broadcast_to(answer, (len(targets), len(answer))), targets).items():
            best[name] = max(value, best.get(name, value))
    return best


def agreement(kind: TaskKind, logits: np.ndarray, decisions: np.ndarray, threshold: Threshold) -> float | None:
    """The share of the examples on which a model decides as another did, or the correlation of their scores."""
    if not kind.has_labels:
        return kind.score(logits, decisions).get("eval_pearsonr")
    return float((kind.decide(logits, threshold) == decisions).reshape(len(logits), -1).all(1).mean())


def confidences(kind: TaskKind, logits: np.ndarray, threshold: Threshold) -> np.ndarray:
    """The probability that each prediction is right. Of several labels, every one must be."""
    return probability_of(kind, logits, kind.decide(logits, threshold))


def probability_of(kind: TaskKind, logits: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """What the model gives each row's answer, which is in the form of a target."""
    probabilities = kind.probabilities(logits)
    if kind.several_labels:
        return np.where(answers, probabilities, 1 - probabilities).prod(1)
    return probabilities[np.arange(len(answers)), answers]


def model_warnings(
    kind: str, logits: np.ndarray, targets: np.ndarray, labels: Sequence[str], threshold: Threshold = 0.0
) -> list[str]:
    """A sentence for each sign that the model has learnt nothing."""
    if not np.isfinite(logits).all():
        return ["The model's outputs are not all finite, so training has diverged; lower --learning_rate."]
    if len(targets) == 0 or (targets == targets[0]).all():
        return []  # When every example has the same answer, a constant is right and cannot be beaten.
    rules, found = KINDS[kind], []
    predictions = rules.decide(logits, threshold)
    if not rules.has_labels:
        answer, rival, what, name = "the same score", "the mean", "mean squared error", "eval_mse"
    elif rules.several_labels:
        answer, rival, what, name = "the same labels", "the most frequent labels", "micro F1", "eval_micro_f1"
    else:
        first, majority = labels[int(predictions[0])], labels[int(np.bincount(targets).argmax())]
        answer, rival, what, name = f'"{first}"', f'the majority class, "{majority}"', "accuracy", "eval_accuracy"
    if rules.several_labels and not predictions.any():
        found.append("The model predicts no label for any dev example.")
    elif (predictions == predictions[0]).all():
        found.append(f"The model predicts {answer} for every dev example.")
    ours, theirs = rules.score(logits, targets, threshold)[name], baseline(kind, targets, len(labels))[name]
    if ours >= theirs if lower_is_better(name) else ours <= theirs:
        found.append(f"The model does not beat always answering with {rival}: {what} {ours:.3f} against {theirs:.3f}.")
    return found
