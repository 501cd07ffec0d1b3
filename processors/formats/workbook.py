"""Excel workbooks (.xlsx)."""

import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from xltune.processors import limits
from xltune.processors.errors import Notices, UserError, listed, shown
from xltune.processors.formats.cells import SAMPLE_ROWS, Cell, Sheet, Values, as_cell, filled, used_width
from xltune.processors.formats.column_names import Hints
from xltune.processors.formats.packed import check_size, is_workbook, open_unpacked

_EXCEL_ROWS = 1 << 20


def read_workbook(path: str, hints: Hints, notices: Notices) -> Sheet:
    """The sheet that looks most like the data. It is parsed once and kept, as parsing is slow."""
    import openpyxl

    def likeness(sheet: Any) -> tuple[bool, int, int]:
        rows = [row for row in islice(_cells(sheet, path), SAMPLE_ROWS) if filled(row) > hints.labelled]
        return len(rows) > 1, min(2, max(map(hints.count_names, rows[:20]), default=0)), len(rows)

    with open_unpacked(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which do not matter here
        if not is_workbook(archive := zipfile.ZipFile(file)):
            raise UserError(f"{path} holds a zip archive that is not an .xlsx workbook. Unpack it, or save it as CSV.")
        size, packed = (
            sum(one.file_size for one in archive.filelist),
            sum(one.compress_size for one in archive.filelist),
        )
        check_size(path, size, packed, limits.GZIP_FREE_BYTES // 8, limits.WORKBOOK_BYTES)
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            chosen = max(sheets, key=likeness) if len(sheets) > 1 else sheets[0]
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
    width = max(map(len, cells), default=0)

    def written() -> Values:
        return ((f"row {number}", row + [""] * (width - len(row))) for number, row in enumerate(cells, 1))

    return Sheet(path, written, cell=lambda text: text.replace("\r\n", "\n"))


def _cells(sheet: Any, path: str) -> Iterator[list[Cell]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some writers declare too few rows, and others the whole grid
    count = widest = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        # A cell that is only formatted can make a row 16,384 wide, which is too many to look at one by one.
        left, end = len(values) - values.count(None), 0
        while left:
            left, end = left - (values[end] is not None), end + 1
        count, widest = count + end, max(widest, end)
        if max(count, widest * number // 10) > limits.WORKBOOK_CELLS or number > _EXCEL_ROWS:
            raise UserError(f"{path} spans more cells than the limit of {limits.WORKBOOK_CELLS:,}. Save it as CSV.")
        row = [unescape(value) if isinstance(value, str) else as_cell(value) for value in values[:end]]
        yield row[: used_width(row)]
