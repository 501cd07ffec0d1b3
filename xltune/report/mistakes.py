"""The examples on which the model disagrees most strongly with the label, and the most frequent kinds of those."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xltune.report import wording
from xltune.report.contents import Report
from xltune.scoring.figures import quantity

_SHOWN = 20
_MAX_LABELS = 6
_PAIRS, _EXAMPLES_A_PAIR = 6, 2


@dataclass(frozen=True, kw_only=True)
class Mistake:
    id: str
    texts: Sequence[str]  # one, or the two of a pair
    words: Sequence[str]  # that moved the prediction most
    truncated: bool
    labelled: str
    predicted: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class ConfusedPair:
    labelled: int
    predicted: int
    count: int
    examples: list[Sequence[str]]


def confused_pairs(report: Report) -> list[ConfusedPair]:
    """The classes that are most often taken for another."""
    pairs = report.confusion.pairs(_PAIRS)
    rows = [report.confusion.rows_of(missed, given)[:_EXAMPLES_A_PAIR].tolist() for missed, given, _ in pairs]
    wanted = sorted({row for own in rows for row in own})
    texts = dict(zip(wanted, report.texts(wanted), strict=True)) if wanted else {}
    return [
        ConfusedPair(labelled=missed, predicted=given, count=count, examples=[texts[row] for row in own])
        for (missed, given, count), own in zip(pairs, rows, strict=True)
    ]


def worst_mistakes(report: Report) -> tuple[list[Mistake], int]:
    """The worst mistakes, worst first, and the number of mistakes in all."""
    outcome = report.outcome
    wrong = np.flatnonzero(~report.rules.is_right(outcome.decisions, outcome.targets)).tolist()
    found = {row: _size_and_detail(report, row) for row in wrong}
    worst = sorted(wrong, key=lambda row: -found[row][0])[:_SHOWN]
    if not worst:
        return [], 0
    texts, words = dict(zip(sorted(worst), report.texts(sorted(worst)), strict=True)), report.words(worst)
    return [
        Mistake(
            id=report.ids[row],
            texts=texts[row],
            words=words.get(row, ()),
            truncated=bool(report.lengths[row] > report.max_seq_length),
            labelled=_shown(report, outcome.targets[row : row + 1]),
            predicted=_shown(report, outcome.decisions[row : row + 1]),
            detail=wording.clip(found[row][1], 120),
        )
        for row in worst
    ], len(wrong)


def _size_and_detail(report: Report, row: int) -> tuple[float, str]:
    outcome, decision = report.outcome, report.outcome.decisions[row]
    if len(report.labels) > len(outcome.task.labels) and decision == len(outcome.task.labels):
        return -np.inf, "unlike the training texts"
    logits = outcome.logits[row].astype(np.float64)
    size, detail = report.rules.mistake(logits, decision, outcome.targets[row], report.labels)
    return size, detail if report.labels else f"off by {quantity(size, report.spread)}"


def _shown(report: Report, decisions: np.ndarray) -> str:
    (answer,) = report.rules.answers(decisions, report.labels)
    if not isinstance(answer, list):
        return wording.clip(answer) if isinstance(answer, str) else quantity(answer, report.spread)
    more = f" and {len(answer) - _MAX_LABELS} more" if len(answer) > _MAX_LABELS else ""
    return ", ".join(map(wording.clip, answer[:_MAX_LABELS])) + more if answer else "no label"
