"""Numbers and names as the reader sees them."""

import math
import re
from collections.abc import Sequence

from xltune.predictor.explanation import WORD
from xltune.scoring.outcome import Outcome

_METRICS = {
    "eval_macro_f1": "Macro F1",
    "eval_micro_f1": "Micro F1",
    "eval_average_precision": "Average precision",
    "eval_mcc": "Matthews correlation",
    "eval_auc": "ROC AUC",
    "eval_pearsonr": "Pearson correlation",
    "eval_spearmanr": "Spearman correlation",
    "eval_mse": "Mean squared error",
    "eval_loss": "Loss",
}


def metric_title(name: str, outcome: Outcome) -> str:
    if name == "eval_f1":
        return f"F1 for “{clip(outcome.task.labels[outcome.positive], 30)}”"
    return outcome.kind.row_score_title if name == "eval_accuracy" else _METRICS.get(name, name)


def number(value: float | None) -> str:
    """Three decimals, except where they would be clutter or would pass a value off as exactly 0 or 1."""
    if value is None or not math.isfinite(value):
        return "–"
    if 0 < abs(value) < 1e-4 or abs(value) >= 1e9:
        return f"{value:.1e}"
    if 0 < abs(value) < 0.01:
        return f"{value:#.2g}"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{min(value, 0.9999):.4f}" if 0.9995 <= value < 1 else f"{value:.3f}"


def percent(share: float | None) -> str:
    if share is None:
        return "–"
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def count(value: float, noun: str = "") -> str:
    return f"{value:,.0f} {noun}{'s' if noun and value != 1 else ''}".rstrip()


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
