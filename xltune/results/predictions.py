"""`predictions.csv`, and the files that each family's original writes."""

import csv
import functools
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from data.batching import in_chunks
from processors import files
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained

PREDICTIONS = "predictions.csv"
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads it. A number is harmless."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def prediction_files(model: TextModel) -> list[str]:
    """`predictions.csv`, and then the names that the family's original uses."""
    if model.backbone.family.name == "xlnet":
        return [PREDICTIONS, f"{model.task.name}.tsv", f"{model.task.name}.logits.json"]
    return [PREDICTIONS, "test_results.tsv"]


def write_predictions(folder: str, trained: Trained, ids: Iterable[str], logits: np.ndarray, separator: str) -> None:
    task, (_, table_file, *logits_file) = trained.model.task, prediction_files(trained.model)
    can_be_split = not any(separator in label for label in task.labels)
    join = separator.join if can_be_split else functools.partial(json.dumps, ensure_ascii=False)
    cells = [as_text(join(a) if isinstance(a, list) else str(a)) for a in trained.answers(logits)]
    scores = task.rules.probabilities(logits).astype(np.float32) if task.rules.has_labels else logits
    names = [as_text(f"{label} (probability)" if label in ("id", "prediction") else label) for label in task.labels]
    rows = zip(ids, cells, scores, strict=True)
    body = ([as_text(id_), cell, *(row if task.rules.has_labels else [])] for id_, cell, row in rows)
    _write(folder, PREDICTIONS, _lines(itertools.chain([["id", "prediction", *names]], body), ","))
    if not logits_file:
        _write(folder, table_file, _lines(scores, "\t"))
    else:
        _write(folder, table_file, _lines(itertools.chain([("index", "prediction")], enumerate(cells)), "\t"))
        lists = ((",\n    " if number else "[\n    ") + json.dumps(row.tolist()) for number, row in enumerate(logits))
        _write(folder, logits_file[0], itertools.chain(lists, ["\n]\n"]))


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
