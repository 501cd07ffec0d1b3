"""`predictions.csv`, and the files that each family's original writes."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.data.batching import in_chunks
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.processors import Task, UserError, files
from xltune.processors.corpus import Cells
from xltune.runs.ownership import Written
from xltune.scoring.guessing import confidences
from xltune.settings.groups import PredictionColumnFlags

PREDICTIONS = "predictions.csv"
_CHUNK = 4096
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads it. A number is harmless."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def check_flags_fit(flags: PredictionColumnFlags, task: Task) -> None:
    if not task.rules.has_labels and (flags.top_k or flags.min_confidence is not None):
        flag = "--top_k" if flags.top_k else "--min_confidence"
        raise UserError(f"{flag} needs probabilities, but this model predicts scores. Leave it out.")


def label_cell(answer: Any, labels: Sequence[str], separator: str) -> str:
    """Several labels are joined, or written as JSON if one of them holds the separator."""
    if not isinstance(answer, list):
        return "" if answer is None else as_text(str(answer))
    can_be_split = not any(separator in label for label in labels)
    return as_text(separator.join(answer) if can_be_split else json.dumps(answer, ensure_ascii=False))


@dataclass(frozen=True)
class PredictionTable:
    """The columns that follow the user's own: the prediction, and what the flags add to it."""

    trained: Trained
    flags: PredictionColumnFlags
    label_separator: str

    def __post_init__(self) -> None:
        check_flags_fit(self.flags, self._task)

    def header(self, kept: Sequence[str]) -> list[str]:
        flags, labels = self.flags, self._task.labels
        own = ["prediction", *(["confidence"] if self._has_confidence else [])]
        own += ["needs_review"] if flags.min_confidence is not None else []
        own += [f"{part}_{rank + 1}" for rank in range(self._ranks) for part in ("label", "probability")]
        last = ["explanation"] if flags.explain else []
        theirs = [f"{name} (input)" if name in own + last else name for name in kept]
        taken = {*theirs, *own, *last}
        own += [f"{name} (probability)" if name in taken else name for name in labels if flags.top_k is None]
        return [as_text(name) for name in (*theirs, *own, *last)]

    def answers(self, logits: np.ndarray) -> list[Any]:
        """None for each row that is left for a person."""
        answers, least = self.trained.answers(logits), self.flags.min_confidence
        if least is None:
            return answers
        return [one if sure >= least else None for one, sure in zip(answers, self._confidences(logits), strict=True)]

    def rows(self, kept: Cells, logits: np.ndarray, words: Iterator[list[str]]) -> Iterator[list[Any]]:
        """`words` is read only with --explain."""
        own = (
            row for start in range(0, len(logits), _CHUNK) for row in self._own_cells(logits[start : start + _CHUNK])
        )
        for theirs, ours in zip(kept.rows(), own, strict=True):
            yield [*map(as_text, theirs), *ours, *([as_text(", ".join(next(words)))] if self.flags.explain else [])]

    def _own_cells(self, logits: np.ndarray) -> Iterator[list[Any]]:
        task, answers = self._task, self.answers(logits)
        if not task.rules.has_labels:
            yield from ([answer] for answer in answers)
            return
        probabilities = task.rules.probabilities(logits).astype(np.float32)
        for answer, sure, own, row in zip(answers, self._confidences(logits), logits, probabilities, strict=True):
            cells = [label_cell(answer, task.labels, self.label_separator)]
            cells += [f"{sure:.4f}"] if self._has_confidence else []
            cells += [str(answer is None).lower()] if self.flags.min_confidence is not None else []
            for place in np.argsort(-own, kind="stable")[: self._ranks] if self._ranks else ():
                cells += [as_text(task.labels[place]), f"{row[place]:.4f}"]
            yield [*cells, *(row if self.flags.top_k is None else ())]

    def _confidences(self, logits: np.ndarray) -> np.ndarray:
        return confidences(self._task.rules, logits, self.trained.thresholds)

    @property
    def _task(self) -> Task:
        return self.trained.model.task

    @property
    def _has_confidence(self) -> bool:
        return self._task.rules.has_labels and (self.flags.top_k, self.flags.min_confidence) != (None, None)

    @property
    def _ranks(self) -> int:
        return min(self.flags.top_k or 0, len(self._task.labels))


def prediction_files(model: TextModel) -> list[str]:
    """`predictions.csv`, and then the names that the family's original uses."""
    if model.backbone.family.name == "xlnet":
        return [PREDICTIONS, f"{model.task.name}.tsv", f"{model.task.name}.logits.json"]
    return [PREDICTIONS, "test_results.tsv"]


def write_predictions(
    folder: str, table: PredictionTable, kept: Cells, logits: np.ndarray, words: Iterator[list[str]]
) -> None:
    trained, task = table.trained, table.trained.model.task
    _, table_file, *logits_file = prediction_files(trained.model)
    write_table(
        files.join(folder, PREDICTIONS), itertools.chain([table.header(kept.names)], table.rows(kept, logits, words))
    )
    if table.flags.top_k is not None:  # an earlier call's files would pass for this one's
        Written(folder).remove([table_file, *logits_file])
    elif not logits_file:
        scores = task.rules.probabilities(logits).astype(np.float32) if task.rules.has_labels else logits
        write_table(files.join(folder, table_file), scores, "\t")
    else:
        cells = (label_cell(answer, task.labels, table.label_separator) for answer in trained.answers(logits))
        write_table(files.join(folder, table_file), itertools.chain([("index", "prediction")], enumerate(cells)), "\t")
        lists = ((",\n    " if number else "[\n    ") + json.dumps(row.tolist()) for number, row in enumerate(logits))
        _write(files.join(folder, logits_file[0]), itertools.chain(lists, ["\n]\n"]))


def csv_lines(rows: Iterable[Sequence[Any]], delimiter: str = ",") -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)  # its own line end makes it quote both CR and LF
    for row in rows:
        writer.writerow(map(str, row))
        yield buffer.getvalue().removesuffix("\r\n") + "\n"
        buffer.seek(0)
        buffer.truncate()


def write_table(path: str, rows: Iterable[Sequence[Any]], delimiter: str = ",") -> None:
    _write(path, csv_lines(rows, delimiter))


def _write(path: str, pieces: Iterable[str]) -> None:
    files.write_pieces(path, ("".join(part).encode(errors="replace") for part in in_chunks(pieces)))
