"""`to_label.csv` and `annotations.csv`: a pool's own columns, with a label and with why each row was chosen."""

import codecs
import contextlib
import dataclasses
import difflib
import itertools
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from xltune import console
from xltune.labelling.answers import Answer
from xltune.predictor.reading import joined, tidied
from xltune.processors import Example, TableOptions, UserError, files, marks, open_tables
from xltune.processors.errors import listed, shown
from xltune.processors.labels import label_key, label_list, label_name
from xltune.processors.tables.columns import recorded
from xltune.processors.tables.opened_files import column_names
from xltune.report.prediction_files import as_text, csv_lines
from xltune.runs.labelling_files import LABELLING
from xltune.runs.ownership import Written

log = logging.getLogger("xltune")

TO_LABEL, ANNOTATIONS = "to_label.csv", "annotations.csv"
GUESS, LABEL, ANSWERED_AT = "guess", "label", "answered_at"  # only the page writes the last
_OWN_COLUMNS = (GUESS, LABEL, marks.CHOSEN_AS, marks.LABELLED_BY, ANSWERED_AT)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_LARGEST_SHEET = 20 << 20  # bytes. No one labels more by hand, and a larger table need not be read once more to see.


def is_sheet(table: Any, options: TableOptions) -> bool:
    """Whether a training file is one of these. If it cannot be read, the ordinary reader says why."""
    if not isinstance(table, str):
        return _has_own_columns([marks.plain_name(str(name)) for name in table.columns])
    if not files.exists(table) or files.is_folder(table):
        return False
    if files.size_of(table) > _LARGEST_SHEET and files.name_of(table) != ANNOTATIONS:  # its texts may be long
        return False
    return _as_saved(table, options) is not None


def _has_own_columns(names: Sequence[str]) -> bool:
    """The user may have deleted `chosen_as`. The guess before the label still tells."""
    return marks.CHOSEN_AS in names or (GUESS, LABEL) in itertools.pairwise(names)


def _as_saved(path: str, options: TableOptions) -> TableOptions | None:
    """The encoding and the separator that show a sheet's columns, if any do.

    The flags come first. But they may be meant for the pool alone, while the sheet is still as xltune wrote it.
    """
    for encoding, separator in dict.fromkeys(itertools.product([options.encoding, None], [options.separator, None])):
        with contextlib.suppress(UserError):
            names_encoding = files.read_bytes(path, 3).startswith(_BYTE_ORDER_MARKS)
            own = TableOptions(encoding=None if names_encoding else encoding, separator=separator)
            found = column_names(path, dataclasses.replace(own, text_column=marks.CHOSEN_AS))
            names = [*map(marks.plain_name, found)]
            if _has_own_columns(names) or (LABEL in names and _is_where_suggested(path)):
                return own
    return None


def _is_where_suggested(path: str) -> bool:
    is_named = re.match(r"to_label(_\d+)?\.", files.name_of(path))
    return bool(is_named) and files.exists(files.join(files.folder_of(files.real_path(path)), LABELLING))


def text_columns(columns: Mapping[str, Any]) -> list[str]:
    """The names under which the texts of a table with these `columns` are written."""
    names = recorded(columns, "text")
    is_named = names and all(isinstance(name, str) and _own_name(name) not in _OWN_COLUMNS for name in names)
    return names if is_named and columns.get("layout") != "folder" else ["text"]


def own_cells(example: Example, columns: Mapping[str, Any]) -> dict[str, str]:
    """A row's columns without its label. Whichever file it is from, its text stands where the pool has it."""
    names, cells = text_columns(columns), example.row.cells
    if columns.get("layout") == "folder":
        return {"id": example.id, "text": example.text_a}
    is_from_sheet, left_out = marks.CHOSEN_AS in cells, [*map(str, recorded(columns, "label"))]
    own = {
        f"{name} (input)" if _own_name(name) in _OWN_COLUMNS else f"column {name}" if name.isdigit() else name: cell
        for name, cell in cells.items()
        if name not in left_out and not (is_from_sheet and name in _OWN_COLUMNS)
    }
    if all(name in own for name in names) and joined(tidied(own[name]) for name in names) == example.text_a:
        return own
    rest = {name: cell for name, cell in own.items() if cell.strip() != example.text_a}
    return rest | dict.fromkeys(names, "") | {names[0]: example.text_a}


def free_path(folder: str, name: str, holding: bytes | None = None) -> str:
    """With a number in the name if the user has changed the file of that name, or the call reads it.

    With `holding`, also if that file has any other content.
    """
    stem, written = name.removesuffix(".csv"), Written(folder)
    names = itertools.chain([name], (f"{stem}_{number}.csv" for number in itertools.count(2)))
    paths = map(written.path, filter(written.may_replace, names))
    return next(
        path for path in paths if holding is None or not files.exists(path) or files.read_bytes(path) == holding
    )


def written_labels(labels: Sequence[str]) -> str:
    """A lone label is written as a list too if it could be taken for several."""
    lone = "".join(labels)
    is_list = len(labels) > 1 or re.search("[,;|]", lone) or label_list(lone, None) is not None
    return json.dumps([*labels], ensure_ascii=False) if is_list else lone


def sheet_bytes(rows: Sequence[Mapping[str, str]], last: Sequence[str]) -> bytes:
    """CSV in which no cell is a formula. The columns `last` end each row."""
    names = [*dict.fromkeys(name for row in rows for name in row if name not in last), *last]
    lines = [names, *([row.get(name, "") for name in names] for row in rows)]
    content = "".join(csv_lines([*map(_guarded, line)] for line in lines))
    return content.encode("utf-8" if content.isascii() else "utf-8-sig", "replace")  # Excel needs the mark


@dataclasses.dataclass
class SheetReader:
    """A label that was given on the page joins `classes`. So does any label, if the user has listed none."""

    classes: dict[str, str]
    options: TableOptions
    columns: Mapping[str, Any]  # of the pool, or empty if the sheets are all there is
    is_listed: bool
    added: Sequence[str] = ()  # on the page of this call's folder

    def answers(self, table: Any) -> Iterator[Answer]:
        """One for each row. That of a row which was left blank, or skipped, has no labels."""
        source = table if isinstance(table, str) else "train_file"
        known = {label_key(name): name for name in (*self.added, *self.classes)}
        named = None if self.columns else self.options.text_column
        saved = _as_saved(table, self.options) if isinstance(table, str) else None
        options = dataclasses.replace(
            saved or TableOptions(),
            text_column=named,
            header=True,
            joins_title=True,
            skip_bad_rows=self.options.skip_bad_rows,
        )
        remembered = {"text": text_columns(self.columns)} if self.columns else None
        with console.quiet():
            corpus = open_tables({"unlabeled": table}, options, remembered=remembered)
        self.columns = self.columns or corpus.columns
        texts = text_columns(self.columns)
        for number, example in enumerate(corpus.split("unlabeled")(), 1):
            cells = {_own_name(name): _without_guard(cell) for name, cell in example.row.cells.items()}
            if LABEL not in cells:
                raise UserError(f'{source} has lost its column "{LABEL}". Put the labels under that name.')
            if number == 1 and marks.CHOSEN_AS not in cells:
                log.warning(
                    '%s has lost its column "%s", so its rows teach but give no score. If it is a table of your own, '
                    'give it another name than to_label, and no column "%s".',
                    source,
                    marks.CHOSEN_AS,
                    GUESS,
                )
            if marks.CHOSEN_AS not in cells or (cells.get(GUESS) and not cells[marks.CHOSEN_AS].strip()):
                cells[marks.CHOSEN_AS] = marks.GUIDE
            written = [*self._parts(cells[LABEL], known)]
            for name in [*written, *([cells[GUESS]] if cells.get(GUESS) and not self.is_listed else [])]:
                if label_key(name) not in known:
                    if self.is_listed and ANSWERED_AT not in cells:
                        raise self._unknown(name, f"{source}, row {number} below the header")
                    known[label_key(name)] = label_name(name)
                    self.classes[label_name(name)] = ""
            is_guarded = any(cells.get(name) != example.row.cells.get(name) for name in texts)
            text = joined(tidied(cells[name]) for name in texts) if is_guarded else example.text_a
            yield Answer(
                dataclasses.replace(example, text_a=text, row=dataclasses.replace(example.row, cells=cells)),
                tuple(dict.fromkeys(known[label_key(name)] for name in written)),
                cells[marks.CHOSEN_AS].strip().lower(),
                marks.labelled_by(cells),
            )

    def _parts(self, cell: str, known: Mapping[str, str]) -> Iterable[str]:
        """Several labels are a list, or names with commas, semicolons or bars between them."""
        if label_key(cell) in known:
            return [cell]
        with contextlib.suppress(ValueError):
            if cell.startswith('["'):
                return [*map(str, json.loads(cell))]
        if (parts := label_list(cell, None)) is not None:
            return parts
        parts = tuple(part for part in re.split("[,;|]", cell) if part.strip())
        if all(label_key(part) in known for part in parts):
            return parts
        return label_list(cell, self.options.label_separator) or [cell]

    def _unknown(self, name: str, place: str) -> UserError:
        close = difflib.get_close_matches(name.strip(), self.classes, n=1)
        return UserError(
            f"{place}: the label {shown(name)} is not one of {listed([*self.classes])}. "
            + (f"Did you mean {shown(close[0])}? " if close else "")
            + "Correct it, or add it to --labels or --labels_file."
        )


def _own_name(column: str) -> str:
    """One of a sheet's own columns as xltune writes it, and any other as it is."""
    return marks.plain_name(column) if marks.plain_name(column) in _OWN_COLUMNS else column


def _guarded(cell: str) -> str:
    """A formula that apostrophes lead already gets one more, so that taking one off always gives the cell back."""
    return f"'{cell}" if as_text(bare := cell.lstrip("'")) != bare else cell


def _without_guard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _guarded(cell[1:]) == cell else cell
