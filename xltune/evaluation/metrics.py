"""From logits to decisions and scores.

`logits` is float [N, n], with n = 1 for regression. `targets` is int [N] for classification, float [N] for regression
and 0/1 [N, n] for multilabel. scikit-learn and SciPy are slow to import, so they are imported where they are used.
"""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from processors import Task, UserError


def metric_names(kind: str, n_labels: int) -> tuple[str, ...]:
    """The keys that `score` can return."""
    if kind == "regression":
        return ("eval_pearsonr", "eval_spearmanr", "eval_mse")
    if kind == "multilabel":
        return ("eval_micro_f1", "eval_macro_f1", "eval_accuracy")
    return ("eval_accuracy", "eval_macro_f1", "eval_mcc", *(("eval_f1", "eval_auc") if n_labels == 2 else ()))


def checked_metric(given: str | None, task: Task) -> str:
    """The metric that `--select_metric` names, with or without its prefix. Default: the task's headline one."""
    names = ("eval_loss", *metric_names(task.kind, len(task.labels)))
    metric = f"eval_{given.removeprefix('eval_')}" if given else task.metric
    if metric not in names:
        raise UserError(f"--select_metric={given} is not a metric of this task. Use one of {', '.join(names)}.")
    return metric


def lower_is_better(name: str) -> bool:
    return name in ("eval_loss", "eval_mse", "masked_lm_loss")


def probabilities(kind: str, logits: np.ndarray) -> np.ndarray:
    """Softmax over the classes, or a sigmoid for each label of a multilabel task: float64 [N, n]."""
    if kind == "regression":
        raise ValueError("A regression model gives scores, not probabilities.")
    logits = np.asarray(logits, np.float64)
    with np.errstate(invalid="ignore"):
        if kind == "multilabel":
            return np.exp(-np.logaddexp(0.0, -logits))
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)


def decide(kind: str, logits: np.ndarray, threshold: float = 0.0) -> np.ndarray:
    """Predictions, shaped like the targets. `threshold` is in logits, and has no effect on three or more classes."""
    if kind == "regression":
        return logits[:, 0]
    if kind == "multilabel":
        return (logits > threshold).astype(np.int8)
    if logits.shape[1] == 2:
        return (margin(logits) > threshold).astype(np.int64)
    return logits.argmax(axis=1)


def margin(logits: np.ndarray) -> np.ndarray:
    """Log odds of the second of two classes. Unlike its probability, this does not saturate into ties."""
    with np.errstate(invalid="ignore"):
        return logits[:, 1].astype(np.float64) - logits[:, 0]


def score(kind: str, logits: np.ndarray, targets: np.ndarray, threshold: float = 0.0) -> dict[str, float]:
    """The task's metrics, as scikit-learn and SciPy define them. One that is undefined on these rows is left out."""
    if len(targets) == 0:
        return {}
    predictions = decide(kind, logits, threshold)
    with warnings.catch_warnings():
        # Both libraries warn about degenerate input, which the functions below already answer by omission.
        warnings.simplefilter("ignore")
        if kind == "regression":
            scores = _regression_scores(predictions.astype(np.float64), targets.astype(np.float64))
        elif kind == "multilabel":
            scores = _multilabel_scores(predictions, targets.astype(np.int8))
        else:
            scores = _classification_scores(logits, predictions, targets)
    return {name: float(value) for name, value in scores.items() if math.isfinite(value)}


def baseline(kind: str, targets: np.ndarray, n_labels: int) -> dict[str, float]:
    """The scores of a predictor that ignores the text.

    It answers with the majority class or the mean. For multilabel, each metric takes the better of two answers: the
    most frequent label alone, and the most frequent set of labels, which may be empty.
    """
    if len(targets) == 0:
        return {}
    if kind == "regression":
        answers = [np.array([targets.mean(dtype=np.float64)])]
    elif kind == "multilabel":
        answers = [np.arange(n_labels) == targets.sum(axis=0).argmax(), _most_frequent_set(targets)]
    else:
        answers = [np.arange(n_labels) == np.bincount(targets).argmax()]
    best: dict[str, float] = {}
    for answer in answers:
        for name, value in score(kind, np.broadcast_to(answer, (len(targets), len(answer))), targets).items():
            best[name] = max(value, best.get(name, value))
    return best


def model_warnings(
    kind: str, logits: np.ndarray, targets: np.ndarray, labels: Sequence[str], threshold: float = 0.0
) -> list[str]:
    """A sentence for each sign that the model has learnt nothing."""
    if not np.isfinite(logits).all():
        return ["The model's outputs are not all finite, so training has diverged; lower --learning_rate."]
    if len(targets) == 0 or (targets == targets[0]).all():
        return []  # When every example has the same answer, a constant is right and cannot be beaten.
    predictions = decide(kind, logits, threshold)
    found = []
    if kind == "multilabel" and not predictions.any():
        found.append("The model predicts no label for any dev example.")
    elif (predictions == predictions[0]).all():
        if kind == "classification":
            answer = f'"{labels[int(predictions[0])]}"'
        else:
            answer = "the same labels" if kind == "multilabel" else "the same score"
        found.append(f"The model predicts {answer} for every dev example.")

    if kind == "regression":
        rival, what, name = "the mean", "mean squared error", "eval_mse"
    elif kind == "multilabel":
        rival, what, name = "the most frequent labels", "micro F1", "eval_micro_f1"
    else:
        majority = labels[int(np.bincount(targets).argmax())]
        rival, what, name = f'the majority class, "{majority}"', "accuracy", "eval_accuracy"
    ours, theirs = score(kind, logits, targets, threshold)[name], baseline(kind, targets, len(labels))[name]
    if ours >= theirs if lower_is_better(name) else ours <= theirs:
        found.append(f"The model does not beat always answering with {rival}: {what} {ours:.3f} against {theirs:.3f}.")
    return found


def _classification_scores(logits: np.ndarray, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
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


def _regression_scores(predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    from scipy.stats import pearsonr, spearmanr

    scores = {}
    if np.isfinite(predictions).all() and np.ptp(predictions) > 0 and np.ptp(targets) > 0:
        scores["eval_pearsonr"] = pearsonr(predictions, targets)[0]
        scores["eval_spearmanr"] = spearmanr(predictions, targets)[0]
    scores["eval_mse"] = np.mean((predictions - targets) ** 2)
    return scores


def _multilabel_scores(predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    from sklearn.metrics import f1_score

    scores = {}
    if targets.any() or predictions.any():
        for average in ("micro", "macro"):
            # scikit-learn takes a single column for two classes, and would average over both.
            mode = average if targets.shape[1] > 1 else "binary"
            scores[f"eval_{average}_f1"] = f1_score(targets, predictions, average=mode)
    scores["eval_accuracy"] = np.mean((predictions == targets).all(axis=1))
    return scores


def _most_frequent_set(targets: np.ndarray) -> np.ndarray:
    packed = np.ascontiguousarray(np.packbits(targets.astype(bool), axis=1))
    # As one opaque value a row, which sorts far faster than np.unique(axis=0).
    _, first, counts = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True)
    return targets[first[counts.argmax()]]
