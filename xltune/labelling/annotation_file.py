"""`annotations.csv`, and the corrections beside a labelled table. The first is the user's from the start."""

import datetime
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from xltune.labelling.answers import Answer
from xltune.labelling.label_sheets import (
    ANSWERED_AT,
    GUESS,
    LABEL,
    SheetReader,
    free_path,
    is_sheet,
    own_cells,
    sheet_bytes,
    written_labels,
)
from xltune.labelling.pool import Pool, labels_of
from xltune.processors import TableOptions, UserError, files, marks
from xltune.processors.duplicates import text_digest
from xltune.processors.rows import SKIP_ADVICE
from xltune.processors.tables.opened_files import column_names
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


def read_annotations(path: str, reader: SheetReader, *, is_for_page: bool) -> list[Answer]:
    """Its labels do not join the reader's classes, since their texts may not be of this call."""
    if _is_emptied(path):
        return []
    if not is_sheet(path, reader.options):
        column_names(path, TableOptions())  # says why, if it cannot be read at all
        raise UserError(f'{path} has no column "{marks.CHOSEN_AS}", so it is not the page\'s own file. Move it.')
    options = replace(reader.options, skip_bad_rows=reader.options.skip_bad_rows and not is_for_page)
    try:
        return [*replace(reader, classes=dict(reader.classes), options=options).answers(path)]
    except UserError as error:
        if not is_for_page:
            raise
        raise UserError(str(error).replace(SKIP_ADVICE, "The page saves this file anew, so it skips no row.")) from None


def _is_emptied(path: str) -> bool:
    """Whether at most its header is left."""
    content = files.read_bytes(path).replace(b"\0", b"")  # those of UTF-16
    lines = [line for line in content.splitlines() if line.strip(b',;\t "')]
    return not lines or (len(lines) == 1 and bool(re.search(rb'(?i)[,;\t]"?chosen.as"?[,;\t]', lines[0])))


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
