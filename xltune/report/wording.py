"""Metrics, methods and labels as the reader sees them."""

import re
from collections.abc import Sequence

from xltune.predictor.explanation import WORD
from xltune.scoring import figures
from xltune.scoring.outcome import Outcome

# Each metric's title, and the one place where the report explains it.
_METRICS = {
    "eval_accuracy": ("Accuracy", "The share of the rows whose whole answer is right."),
    "eval_f1": ("F1", "High only if the model finds these rows, and is also right when it gives this label."),
    "eval_macro_f1": ("Macro F1", "The mean of each label's F1, so a rare label counts as much as a common one."),
    "eval_micro_f1": ("Micro F1", "One F1 over all labels together, so the common ones count most."),
    "eval_average_precision": ("Average precision", "How right the model's list of these rows is, over all lengths."),
    "eval_mcc": ("Matthews correlation (MCC)", "0 for guessing and 1 for no mistakes, however uneven the classes."),
    "eval_auc": ("ROC AUC", "How often a row of each class is put in the right order. Guessing gives 0.5."),
    "eval_pearsonr": ("Pearson correlation", "1 if predictions rise in step with the labels, and 0 if unrelated."),
    "eval_spearmanr": ("Spearman correlation", "The same for their order alone."),
    "eval_mae": ("Typical error", "The mean distance between prediction and label. Lower is better."),
    "eval_mse": ("Mean squared error", "The mean of that distance squared, so large errors count most."),
    "eval_loss": ("Loss", "What training brings down. It is highest for mistakes that the model is sure of."),
}
# Each baseline's name for someone who does not know the method, and what it does.
_SIMPLE_METHODS = {
    "TF-IDF": ("word counting", "learns which words go with which label"),
    "Frozen encoder": ("a lightly trained model", "is the starting model with only its last step trained"),
}


def metric_title(name: str, outcome: Outcome) -> str:
    if name == "eval_f1":
        return f"F1 for {quoted(outcome.task.labels[outcome.positive])}"
    return outcome.kind.row_score_title if name == "eval_accuracy" else _METRICS.get(name, (name,))[0]


def metric_meaning(name: str) -> str:
    return _METRICS.get(name, ("", ""))[1]


def score(value: float | None, name: str, spread: float) -> str:
    """A metric's value, in the one form in which the whole report has it. `spread` is that of the labels."""
    if value is not None and name == "eval_mae":
        return figures.quantity(value, min(spread, 10 * value) or spread)
    return figures.percent(value) if is_share(name) else figures.number(value)


def is_share(metric: str) -> bool:
    return metric == "eval_accuracy" or metric.endswith("_f1")


def simple_method(baseline: str) -> str:
    return _SIMPLE_METHODS.get(baseline, (baseline,))[0]


def what_it_does(baseline: str) -> str:
    return _SIMPLE_METHODS.get(baseline, ("", ""))[1]


def quoted(label: str) -> str:
    """On one line, and without characters that would steer a terminal or turn the sentence around it."""
    return f"“{clip(''.join(c if c.isprintable() else ' ' for c in label))}”"


def joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def marked(text: str, words: Sequence[str]) -> list[tuple[str, bool]]:
    """The text in pieces, and whether each is one of the words."""
    wanted, pieces = {word.casefold() for word in words}, re.split(f"({WORD.pattern})", text) if words else [text]
    return [(piece, piece.casefold() in wanted) for piece in pieces]


def clip(text: str, limit: int = 80) -> str:
    """Shortens from the middle, since long label names tend to differ at their ends."""
    if len(text) <= limit:
        return text
    tail = limit // 3
    return f"{text[: limit - tail - 1]}…{text[-tail:]}"
