"""The examples on which the model disagrees most strongly with the label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xltune.report import wording
from xltune.report.contents import Report

_SHOWN = 20
_MAX_LABELS = 6


@dataclass(frozen=True, kw_only=True)
class Mistake:
    id: str
    text: str
    words: Sequence[str]  # that moved the prediction most
    truncated: bool
    labelled: str
    predicted: str
    detail: str


def worst_mistakes(report: Report, predictions: np.ndarray) -> tuple[list[Mistake], int]:
    """The worst mistakes, worst first, and the number of mistakes in all."""
    wrong = np.flatnonzero((predictions != report.targets).reshape(len(predictions), -1).any(axis=1))
    if not len(wrong):
        return [], 0
    severity = np.concatenate(
        [_severity(report, predictions, rows) for rows in np.array_split(wrong, len(wrong) // 4096 + 1)]
    )
    worst = wrong[np.argsort(-severity, kind="stable")[:_SHOWN]].tolist()
    texts = dict(zip(sorted(worst), report.texts(sorted(worst)), strict=True))
    words = report.words(worst)
    return [
        Mistake(
            id=report.ids[row],
            text=texts[row],
            words=words.get(row, ()),
            truncated=bool(report.lengths[row] > report.max_seq_length),
            labelled=_answer(report, report.targets[row]),
            predicted=_answer(report, predictions[row]),
            detail=_detail(report, predictions[row], row),
        )
        for row in worst
    ], len(wrong)


def _severity(report: Report, predictions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The size of the error, or the log odds of the wrong answer: probabilities near 1 would tie."""
    logits, predicted, targets = report.logits[rows].astype(np.float64), predictions[rows], report.targets[rows]
    if not report.rules.has_labels:
        return np.abs(logits[:, 0] - targets)
    if report.rules.several_labels:
        return _wrong_log_odds(logits, predicted, targets).max(axis=1)
    chosen = np.arange(logits.shape[1]) == predicted[:, None]
    return logits[chosen] - np.logaddexp.reduce(np.where(chosen, -np.inf, logits), axis=1)


def _wrong_log_odds(logits: np.ndarray, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.where(predicted != targets, np.where(predicted, logits, -logits), -np.inf)


def _answer(report: Report, answer: np.ndarray) -> str:
    if not report.rules.has_labels:
        return wording.number(float(answer))
    indices = np.flatnonzero(answer) if report.rules.several_labels else [int(answer)]
    names = ", ".join(wording.clip(report.labels[index]) for index in indices[:_MAX_LABELS])
    more = f" and {len(indices) - _MAX_LABELS} more" if len(indices) > _MAX_LABELS else ""
    return names + more if len(indices) else "no label"


def _detail(report: Report, predicted: np.ndarray, row: int) -> str:
    if not report.rules.has_labels:
        return f"off by {wording.number(abs(float(predicted) - float(report.targets[row])))}"
    probabilities = report.rules.probabilities(report.logits[row : row + 1])[0]
    if not report.rules.several_labels:
        return f"{wording.percent(probabilities[predicted])} sure"
    label = int(_wrong_log_odds(report.logits[row], predicted, report.targets[row]).argmax())
    sure, verb = (probabilities[label], "applies") if predicted[label] else (1 - probabilities[label], "does not apply")
    return f"{wording.percent(sure)} sure that {wording.clip(report.labels[label])} {verb}"
