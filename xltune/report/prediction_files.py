"""`predictions.csv`, and the files that each family's original writes."""

import csv
import dataclasses
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.data.batching import in_chunks
from xltune.predictor.decision import Answers, Decider
from xltune.predictor.table_model import TableModel
from xltune.processors import Task, UserError, files
from xltune.processors.corpus import Cells
from xltune.processors.formats.delimited import hidden
from xltune.runs.ownership import Written
from xltune.settings.groups import PredictionColumnFlags

PREDICTIONS = "predictions.csv"
_NUL = hidden("\0")  # before Python 3.11, the csv module refuses the character itself
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads it. A number is harmless."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def check_flags_fit(flags: PredictionColumnFlags, task: Task) -> None:
    if flags.top_k and "top_k" not in task.rules.decision_flags:
        raise UserError("--top_k needs probabilities, but this model predicts scores. Leave it out.")


def label_cell(answer: Any, labels: Sequence[str], separator: str) -> str:
    """Several labels are joined, or written as JSON if one of them holds the separator."""
    if not isinstance(answer, list):
        return "" if answer is None else str(answer)
    can_be_split = not any(separator in label for label in labels)
    return separator.join(answer) if can_be_split else json.dumps(answer, ensure_ascii=False)


@dataclass(frozen=True)
class PredictionTable:
    """The columns that follow the user's own: the prediction, and what the flags add to it."""

    decider: Decider
    flags: PredictionColumnFlags
    label_separator: str
    guards_labels: bool = True  # against a spreadsheet. A pipe's reader is a program, which needs them as they are.
    table: TableModel | None = None  # for its further targets
    always_reviews: bool = False

    def header(self, kept: Sequence[str], answers: Answers) -> list[str]:
        flags, own = self.flags, ["prediction", *self._columns(answers)]
        own += [f"{part}_{rank + 1}" for rank in range(self._ranks) for part in ("label", "probability")]
        for name, other in self._further.items():
            own += [f"{name}_{column}" for column in other.header((), answers.further[name])]
        last = ["explanation"] if flags.explain else []
        theirs = [f"{name} (input)" if name in own + last else name for name in kept]
        taken = {*theirs, *own, *last}
        own += [
            f"{name} (probability)" if name in taken else name for name in self.decider.labels if flags.top_k is None
        ]
        return [*map(as_text, theirs), *map(self._label, own), *last]

    def rows(self, kept: Cells, answers: Answers, words: Iterator[list[str]]) -> Iterator[list[Any]]:
        """`words` is read only with --explain."""
        labels, columns = self.decider.labels, [answers.columns[name] for name in self._columns(answers)]
        none = Cells((), lambda: ([] for _ in answers.predictions))
        others = [one.rows(none, answers.further[name], iter(())) for name, one in self._further.items()]
        for row, (theirs, prediction) in enumerate(zip(kept.rows(), answers.predictions, strict=True)):
            probabilities, cells = answers.probabilities[row], [_figure(values[row]) for values in columns]
            for place in np.argsort(-probabilities, kind="stable")[: self._ranks] if self._ranks else ():
                cells += [
                    "" if np.isnan(probabilities[place]) else self._label(labels[place]),
                    _figure(probabilities[place]),
                ]
            cells += [cell for other in others for cell in next(other)]
            if self.flags.top_k is None:
                cells += ["" if np.isnan(one) else str(one) for one in probabilities.astype(np.float32)]
            cells += [as_text(", ".join(next(words)))] if self.flags.explain else []
            yield [*map(as_text, theirs), self._label(label_cell(prediction, labels, self.label_separator)), *cells]

    def _columns(self, answers: Answers) -> list[str]:
        """With a probability for every label, and no rule, the table is as the original scripts' users know it."""
        is_plain = self.flags.top_k is None and not self.decider.rule.describe()
        left_out = {"confidence", "familiarity", "needs_review"} if is_plain else set()
        left_out |= set() if self.decider.hands_over or self.always_reviews else {"needs_review"}
        return [name for name in answers.columns if name not in left_out]

    @property
    def _further(self) -> dict[str, "PredictionTable"]:
        """The columns of each further target, which have no probability for every label."""
        flags = PredictionColumnFlags(top_k=self.flags.top_k or 0)
        return {
            target.name: dataclasses.replace(self, decider=target.decider, flags=flags, table=None, always_reviews=True)
            for target in (self.table.further if self.table else ())
        }

    def _label(self, text: str) -> str:
        return as_text(text) if self.guards_labels else text

    @property
    def _ranks(self) -> int:
        return min(self.flags.top_k or 0, len(self.decider.labels))


def _figure(value: Any) -> str:
    if isinstance(value, np.bool_):
        return str(value).lower()
    return "" if np.isnan(value) else f"{value:.4f}" if value >= 1e-3 or value <= 0 else f"{value:.6f}"


def prediction_files(family: str, task: Task, flags: PredictionColumnFlags) -> list[str]:
    """Those that a call with these flags writes."""
    return [PREDICTIONS, *(_original_files(family, task) if flags.top_k is None else ())]


def _original_files(family: str, task: Task) -> list[str]:
    return [f"{task.name}.tsv", f"{task.name}.logits.json"] if family == "xlnet" else ["test_results.tsv"]


def write_predictions(
    folder: str,
    family: str,
    task: Task,
    table: PredictionTable,
    kept: Cells,
    logits: np.ndarray,
    answers: Answers,
    words: Iterator[list[str]],
) -> None:
    table_file, *logits_file = _original_files(family, task)
    rows = itertools.chain([table.header(kept.names, answers)], table.rows(kept, answers, words))
    write_table(files.join(folder, PREDICTIONS), rows)
    if table.flags.top_k is not None:  # an earlier call's files would pass for this one's
        Written(folder).remove([table_file, *logits_file])
    elif not logits_file:
        scores = task.rules.probabilities(logits).astype(np.float32) if task.labels else logits
        write_table(files.join(folder, table_file), scores, "\t")
    else:
        guesses = task.rules.answers(task.rules.decide(logits, table.decider.threshold), task.labels)
        cells = (as_text(label_cell(guess, task.labels, table.label_separator)) for guess in guesses)
        write_table(files.join(folder, table_file), itertools.chain([("index", "prediction")], enumerate(cells)), "\t")
        lists = ((",\n    " if number else "[\n    ") + json.dumps(row.tolist()) for number, row in enumerate(logits))
        _write(files.join(folder, logits_file[0]), itertools.chain(lists, ["\n]\n"]))


def csv_lines(rows: Iterable[Sequence[Any]], delimiter: str = ",") -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)  # its own line end makes it quote both CR and LF
    for row in rows:
        writer.writerow(str(cell).replace("\0", _NUL) for cell in row)
        yield buffer.getvalue().removesuffix("\r\n").replace(_NUL, "\0") + "\n"
        buffer.seek(0)
        buffer.truncate()


def write_table(path: str, rows: Iterable[Sequence[Any]], delimiter: str = ",") -> None:
    _write(path, csv_lines(rows, delimiter))


def _write(path: str, pieces: Iterable[str]) -> None:
    files.write_pieces(path, ("".join(part).encode(errors="replace") for part in in_chunks(pieces)))
