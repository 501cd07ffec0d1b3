"""Splits lines into fields, so that a stray quote harms at most its own line."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from xltune.processors import limits
from xltune.processors.errors import Notices, UserError, shown
from xltune.processors.formats.cells import Values
from xltune.processors.rows import BadRow

End = Literal["first", "last"]
Line = tuple[int, str]  # with its number


def hidden(text: str) -> str:
    """With stand-ins for a stray CR and for NUL, which the csv module refuses. No decoded text holds these two."""
    line = text.rstrip("\r\n")
    return line.replace("\r", "\ud800").replace("\0", "\ud801") + text[len(line) :]


def unhidden(text: str) -> str:
    return text.replace("\ud800", "\r").replace("\ud801", "\0")


@dataclass(frozen=True)
class Dialect:
    separator: str  # a line feed means one field a line
    quote: str = ""
    backslash: bool = False  # a quote inside a field is written \" and not ""
    width: int = 0  # the usual number of fields; 0 when unknown, and then nothing is repaired
    only: End | None = None  # the one separator of a line that counts; any others are part of its text

    def split(self, line: str) -> list[str]:
        """The fields of a line whose quotes are ordinary text."""
        line = line.rstrip("\r\n")
        if not self.only:
            return line.split(self.separator, limits.COLUMNS)
        first, *rest = line.split(self.separator, 1) if self.only == "first" else line.rsplit(self.separator, 1)
        return [first.rstrip(self.separator), *(field.lstrip(self.separator) for field in rest)]  # it may be doubled

    def parse(self, lines: Iterable[str], *, strict: bool = True, skip_spaces: bool = True) -> list[str]:
        """The first row, or nothing if its quotes are broken. A quote may follow the spaces after a separator."""
        reader = csv.reader(
            map(hidden, lines),
            delimiter="\x1f" if self.separator == "\n" else self.separator,
            quotechar=self.quote,
            escapechar="\\" if self.backslash else None,
            skipinitialspace=skip_spaces and self.separator != " ",
            strict=strict,
        )
        try:
            return [*map(unhidden, next(reader))]
        except csv.Error:
            return []


def split_rows(lines: Iterator[Line], dialect: Dialect, path: str, notices: Notices) -> Values:
    """The fields of each row, with its first line's number. Lines come with their ends. A blank one has no fields."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARS))
    quote, unread, reread, has_warned = dialect.quote, deque[Line](), 0, False

    def feed(taken: list[Line]) -> Iterator[str]:
        """The row's first line, then as many more as the parser asks for, which are added to `taken`."""
        yield taken[0][1]
        size = 0
        while size < limits.FIELD_CHARS and (following := unread.popleft() if unread else next(lines, None)):
            taken.append(following)
            size += len(following[1]) + 16  # a line costs memory even when it is empty
            yield following[1]

    while first := unread.popleft() if unread else next(lines, None):
        (number, line), taken = first, [first]
        if not (
            quote and quote in line and (not dialect.only or dialect.separator + quote in dialect.separator + line)
        ):
            yield number, dialect.split(line) if line.strip(" \r\n\0") else []
        elif (fields := dialect.parse(feed(taken))) and not _swallows_rows(fields, taken, dialect, path, notices):
            spaced = dialect.parse((text for _, text in taken), skip_spaces=False)
            yield number, spaced if [*map(str.lstrip, spaced)] == [*map(str.lstrip, fields)] else fields
        else:
            unread.extendleft(reversed(taken[1:]))
            reread += sum(len(text) + 16 for _, text in taken[1:])
            if reread > 3 * limits.FIELD_CHARS + 10_000 * number:
                raise UserError(f"{path}, line {number}: many quotes never close. Set --quotechar=none.")
            if len(fields := dialect.split(line)) != dialect.width and line.count(quote) % 2 == 0:
                fields = dialect.parse([line], strict=False)
            if len(fields) != dialect.width:
                yield number, BadRow(f"the quotes do not pair up in {shown(line)}. Double a quote in a quoted field.")
                continue
            if not has_warned:
                notices.warn(f"{path}, line {number}: a stray quote. Such a line is read as one row.")
            has_warned = True
            yield number, fields


def _swallows_rows(fields: list[str], taken: Sequence[Line], dialect: Dialect, path: str, notices: Notices) -> bool:
    """Whether two stray quotes only look like the two ends of one field."""
    width, mark = dialect.width, dialect.separator
    if len(dialect.split(taken[0][1])) != width or len(fields) > width:
        return False
    # Each line may be a whole row by itself. Tabs are rare in prose, but two lines with a comma each are not.
    are_rows = len(taken) > 1 and all(len(dialect.split(line)) == width for _, line in taken if line.strip("\r\n"))
    if are_rows and mark != "\t" and (width == 1 or len(taken) > 2) and not any(mark + " " in one for _, one in taken):
        notices.warn(f"{path} has quoted fields whose lines look like rows. If they are, set --quotechar=none.")
    return len(fields) < width or (are_rows and mark == "\t")
