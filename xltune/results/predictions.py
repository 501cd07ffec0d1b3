"""`predictions.csv`, and the files that each family's original writes."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from data.cache import in_chunks
from processors import Task, files
from xltune.evaluation import metrics

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def answers(task: Task, logits: np.ndarray, threshold: float) -> list[Any]:
    """For each row a label, a score, or a list of labels."""
    decided = metrics.decide(task.kind, logits, threshold)
    if task.kind == "multilabel":
        return [[task.labels[index] for index in np.flatnonzero(row)] for row in decided]
    return decided.tolist() if task.kind == "regression" else [task.labels[index] for index in decided]


def as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads it. A number is harmless."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def write_predictions(
    folder: str, *, ids: Iterable[str], logits: np.ndarray, task: Task, family: str, threshold: float, separator: str
) -> None:
    cells = [as_text(separator.join(a) if isinstance(a, list) else str(a)) for a in answers(task, logits, threshold)]
    regression = task.kind == "regression"
    scores = logits if regression else metrics.probabilities(task.kind, logits).astype(np.float32)
    names = [as_text(f"{label} (probability)" if label in ("id", "prediction") else label) for label in task.labels]
    rows = zip(ids, cells, scores, strict=True)
    body = ([as_text(id_), cell, *([] if regression else row)] for id_, cell, row in rows)
    _write(folder, "predictions.csv", _lines(itertools.chain([["id", "prediction", *names]], body), ","))
    if family == "bert":
        _write(folder, "test_results.tsv", _lines(scores, "\t"))
    else:
        _write(folder, f"{task.name}.tsv", _lines(itertools.chain([("index", "prediction")], enumerate(cells)), "\t"))
        lists = ((",\n    " if number else "[\n    ") + json.dumps(row.tolist()) for number, row in enumerate(logits))
        _write(folder, f"{task.name}.logits.json", itertools.chain(lists, ["\n]\n"]))


def _lines(rows: Iterable[Sequence[Any]], delimiter: str) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)  # its own line end makes it quote both CR and LF
    for row in rows:
        writer.writerow(map(str, row))
        yield buffer.getvalue().removesuffix("\r\n") + "\n"
        buffer.seek(0)
        buffer.truncate()


def _write(folder: str, name: str, pieces: Iterable[str]) -> None:
    files.write_pieces(files.join(folder, name), ("".join(part).encode(errors="replace") for part in in_chunks(pieces)))
