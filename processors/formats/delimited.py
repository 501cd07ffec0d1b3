"""Splits lines into fields, so that a stray quote harms at most its own line."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from xltune.processors import limits
from xltune.processors.errors import Notices, UserError, shown
from xltune.processors.formats.cells import Row
from xltune.processors.rows import BadRow

End = Literal["first", "last"]


@dataclass(frozen=True)
class Dialect:
    separator: str  # a line feed means one field a line
    quote: str = ""
    backslash: bool = False  # a quote inside a field is written \" and not ""
    width: int = 0  # the usual number of fields; 0 when unknown, and then nothing is repaired
    only: End | None = None  # the one separator of a line that counts; any others are part of its text

    def split(self, line: str) -> list[str]:
        """The fields of a line whose quotes are ordinary text."""
        if not self.only:
            return line.split(self.separator, limits.COLUMNS)
        first, *rest = line.split(self.separator, 1) if self.only == "first" else line.rsplit(self.separator, 1)
        return [first.rstrip(self.separator), *(field.lstrip(self.separator) for field in rest)]  # it may be doubled

    def reader(self, lines: Iterable[str], *, strict: bool, skip_spaces: bool = True) -> Iterator[list[str]]:
        """Spaces after a separator are skipped by default, since a quote may follow them."""
        return csv.reader(
            lines,
            delimiter="\x1f" if self.separator == "\n" else self.separator,
            quotechar=self.quote,
            escapechar="\\" if self.backslash else None,
            skipinitialspace=skip_spaces and self.separator != " ",
            strict=strict,
        )


def split_rows(lines: Iterable[tuple[int, str]], dialect: Dialect, path: str, notices: Notices) -> Iterator[Row]:
    """The fields of each row, with its first line's number. A blank line has no fields."""
    return _Splitter(iter(lines), dialect, path, notices).rows()


class _Splitter:
    def __init__(self, lines: Iterator[tuple[int, str]], dialect: Dialect, path: str, notices: Notices) -> None:
        self._lines = lines
        self._dialect = dialect
        self._path = path
        self._notices = notices
        self._unread: deque[tuple[int, str]] = deque()
        self._reread_chars = 0
        self._warned = False
        csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARS))

    def rows(self) -> Iterator[Row]:
        quote, separator, only = self._dialect.quote, self._dialect.separator, self._dialect.only
        while first := self._next_line():
            number, line = first
            if quote and quote in line and (not only or line.startswith(quote) or separator + quote in line):
                yield number, self._quoted_row(first)
            else:
                yield number, self._dialect.split(line) if line.strip(" ") else []

    def _next_line(self) -> tuple[int, str] | None:
        return self._unread.popleft() if self._unread else next(self._lines, None)

    def _parse(self, lines: Iterable[str], *, strict: bool) -> list[str] | None:
        try:
            return next(self._dialect.reader(lines, strict=strict))
        except csv.Error:
            return None

    def _feed(self, taken: list[tuple[int, str]]) -> Iterator[str]:
        """The row's first line, then as many more as the parser asks for, which are added to `taken`."""
        yield taken[0][1] + "\n"
        size = 0
        while size < limits.FIELD_CHARS and (following := self._next_line()):
            taken.append(following)
            size += len(following[1]) + 16  # a line costs memory even when it is empty
            yield following[1] + "\n"

    def _quoted_row(self, first: tuple[int, str]) -> list[str] | BadRow:
        number, line = first
        taken = [first]
        fields = self._parse(self._feed(taken), strict=True)
        if fields is not None and not self._swallows_rows(fields, taken):
            return fields

        self._unread.extendleft(reversed(taken[1:]))
        self._reread_chars += sum(len(text) + 16 for _, text in taken[1:])
        if self._reread_chars > 3 * limits.FIELD_CHARS + 10_000 * number:
            raise UserError(f"{self._path}, line {number}: many quotes never close. Set --quotechar=none.")
        fields = self._dialect.split(line)
        if len(fields) != self._dialect.width and line.count(self._dialect.quote) % 2 == 0:
            fields = self._parse([line], strict=False) or []
        if len(fields) != self._dialect.width:
            return BadRow(
                f"the quotes do not pair up in {shown(line)}. Double a quote inside a quoted field, or set "
                "--quotechar=none if quotes are ordinary text."
            )
        self._warn(f"line {number}: a stray quote. Such a line is read as one row.")
        return fields

    def _swallows_rows(self, fields: list[str], taken: list[tuple[int, str]]) -> bool:
        """Whether two stray quotes only look like the two ends of one field."""
        width = self._dialect.width
        if not width or len(self._dialect.split(taken[0][1])) != width or len(fields) > width:
            return False
        if len(fields) < width:
            return True
        if len(taken) == 1 or any(len(self._dialect.split(line)) != width for _, line in taken if line):
            return False
        # Every line is a whole row by itself. Tabs are rare in prose, but two lines with a comma each are not.
        if self._dialect.separator == "\t":
            return True
        if (width == 1 or len(taken) > 2) and not any(self._dialect.separator + " " in line for _, line in taken):
            self._warn(
                f"lines {taken[0][0]} to {taken[-1][0]}: read as one quoted field, though each looks like a row. "
                "If they are rows, set --quotechar=none."
            )
        return False

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            self._notices.warn(f"{self._path}, {message}")
