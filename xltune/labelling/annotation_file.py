"""`annotations.csv`, and the corrections beside a labelled table. The first is the user's from the start."""

import datetime
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from xltune.labelling.answers import Answer
from xltune.labelling.label_sheets import (
    ANSWERED_AT,
    GUESS,
    LABEL,
    free_path,
    is_sheet,
    own_cells,
    sheet_bytes,
    written_labels,
)
from xltune.labelling.pool import Pool, labels_of
from xltune.processors import UserError, files, marks
from xltune.processors.duplicates import text_digest
from xltune.runs.ownership import Written

_LAST_COLUMNS = (GUESS, LABEL, marks.CHOSEN_AS, ANSWERED_AT)
_CORRECTION_COLUMNS = ("label_before", LABEL, marks.CHOSEN_AS)


class AnnotationFile:
    """Each change replaces the whole file in one step, so a kill leaves the old one or the new.

    It is in no list of the files that xltune wrote, so nothing ever removes it.
    """

    def __init__(self, path: str, read: Callable[[str], Iterable[Answer]], columns: Mapping[str, Any]) -> None:
        self.path, self._read, self._columns = path, read, columns
        self._answers: list[Answer] = []
        self._stamp: object = None

    def answers(self) -> list[Answer]:
        """As the file has them now: the user may edit it while the page is open."""
        if (stamp := self._stamp_now()) != self._stamp:
            if stamp and not is_sheet(self.path):
                raise UserError(
                    f'{self.path} has no column "{marks.CHOSEN_AS}", so it is not the page\'s own file. Move it.'
                )
            self._answers, self._stamp = [*self._read(self.path)] if stamp else [], stamp
        return self._answers

    def add(self, answer: Answer, guess: str) -> None:
        example, now = answer.example, datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        own = (guess, written_labels(answer.labels), answer.chosen_as, now)
        cells = own_cells(example, self._columns) | dict(zip(_LAST_COLUMNS, own, strict=True))
        example = replace(example, row=replace(example.row, cells=cells))
        self._write([*self.answers(), replace(answer, example=example)])

    def remove(self, key: bytes) -> None:
        self._write([answer for answer in self.answers() if text_digest(answer.example) != key])

    def _write(self, answers: list[Answer]) -> None:
        with files.guarded_by(None), files.writing(self.path):
            if answers:
                files.write_bytes(self.path, sheet_bytes([one.example.row.cells for one in answers], _LAST_COLUMNS))
            else:
                files.remove(self.path)
        self._answers, self._stamp = answers, self._stamp_now()

    def _stamp_now(self) -> object:
        if not files.exists(self.path):
            return None
        return files.size_of(self.path), files.is_remote(self.path) or os.stat(self.path).st_mtime_ns


def corrections_path(folder: str, table: str, pool: Pool, answers: Iterable[Answer]) -> str:
    """A file that does not say what these answers say has the corrections of another run folder, and stays."""
    name = f"{files.name_of(files.without_end_separator(table)).partition('.')[0]}.corrections.csv"
    return free_path(folder, name, holding=sheet_bytes(_corrected_rows(pool, answers), _CORRECTION_COLUMNS))


def write_corrections(path: str, pool: Pool, answers: Iterable[Answer]) -> int:
    """The rows of the user's table that got another label, and how many they are. It works as a training file."""
    if rows := _corrected_rows(pool, answers):
        files.write_bytes(path, sheet_bytes(rows, _CORRECTION_COLUMNS))
    elif files.exists(path):
        Written(files.folder_of(path)).remove([files.name_of(path)])
    return len(rows)


def _corrected_rows(pool: Pool, answers: Iterable[Answer]) -> list[dict[str, str]]:
    now = {text_digest(answer.example): answer.labels for answer in answers if answer.labels}
    last = _CORRECTION_COLUMNS
    return [
        own_cells(example, pool.columns)
        | dict(zip(last, (written_labels(labels_of(example)), written_labels(labels), marks.SUSPECT), strict=True))
        for example in pool.table
        if (labels := now.get(text_digest(example))) and set(labels) != set(labels_of(example))
    ]
