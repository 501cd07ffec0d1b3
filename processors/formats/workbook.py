"""Excel workbooks (.xlsx)."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO

from xltune.processors import limits
from xltune.processors.errors import Notices, UserError, listed, shown
from xltune.processors.formats.cells import SAMPLE_ROWS, Cell, Row, Sheet, as_cell, filled, used_width
from xltune.processors.formats.column_names import Hints
from xltune.processors.formats.gunzip import open_unpacked
from xltune.processors.formats.unzip import is_workbook

_EXCEL_ROWS = 1 << 20


def read_workbook(path: str, hints: Hints, notices: Notices) -> Sheet:
    """The sheet that looks most like the data. It is parsed once and kept, as parsing is slow."""
    import openpyxl

    with open_unpacked(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which do not matter here
        try:
            _check_container(file, path)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            chosen = max(sheets, key=lambda sheet: _likeness(sheet, path, hints)) if len(sheets) > 1 else sheets[0]
            cells = list(_cells(chosen, path))
        except UserError:
            raise
        except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
            raise UserError(f"{path} is not a readable workbook ({error}). Save it again as .xlsx or CSV.") from error

    if len(sheets) > 1:
        notices.warn(
            f"{path} has the sheets {listed([sheet.title for sheet in sheets])}; reading only {shown(chosen.title)}. "
            "To read another, save it as a file of its own."
        )
    while cells and not cells[-1]:
        cells.pop()
    width = max(map(len, cells), default=0)

    def written() -> Iterator[tuple[str, list[Cell]]]:
        return ((f"row {number}", row + [""] * (width - len(row))) for number, row in enumerate(cells, 1))

    def rows() -> Iterator[Row]:
        for place, row in written():
            yield place, [cell.replace("\r\n", "\n") if isinstance(cell, str) else cell for cell in row]

    if width * len(cells) > 10 * limits.WORKBOOK_CELLS:
        raise _too_many_cells(path)
    return Sheet(path, rows, written=written)


def _check_container(file: BinaryIO, path: str) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if not is_workbook(archive):
            raise UserError(f"{path} holds a zip archive that is not an .xlsx workbook. Unpack it, or save it as CSV.")
    # zipfile never reads past a member's declared size, so the declared sizes can be trusted as a bound.
    size = sum(member.file_size for member in members)
    packed = sum(member.compress_size for member in members)
    if size > min(limits.WORKBOOK_BYTES, max(limits.GZIP_FREE_BYTES // 8, limits.GZIP_RATIO * packed)):
        raise UserError(
            f"{path} unpacks to {size:,} bytes, over the limit of {limits.WORKBOOK_BYTES:,} bytes or "
            f"{limits.GZIP_RATIO} times its size. Save the sheet as CSV."
        )


def _cells(sheet: Any, path: str) -> Iterator[list[Cell]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some writers declare too few rows, and others the whole grid
    count = 0
    for number, values in enumerate(map(_without_empty_end, sheet.iter_rows(values_only=True)), 1):
        count += len(values)
        if count > limits.WORKBOOK_CELLS or number > _EXCEL_ROWS:
            raise _too_many_cells(path)
        row = [unescape(v) if isinstance(v, str) else as_cell(v) for v in values]
        yield row[: used_width(row)]


def _without_empty_end(values: Sequence[Any]) -> Sequence[Any]:
    """A cell that is only formatted can make a row 16,384 wide, which is too many to look at one by one."""
    left, end = len(values) - values.count(None), 0
    while left:
        left -= values[end] is not None
        end += 1
    return values[:end]


def _likeness(sheet: Any, path: str, hints: Hints) -> tuple[bool, int, int]:
    rows = [row for row in islice(_cells(sheet, path), SAMPLE_ROWS) if filled(row) > hints.labelled]
    return len(rows) > 1, min(2, max(map(hints.count_names, rows[:20]), default=0)), len(rows)


def _too_many_cells(path: str) -> UserError:
    return UserError(f"{path} spans more cells than the limit of {limits.WORKBOOK_CELLS:,}. Save the data as CSV.")
