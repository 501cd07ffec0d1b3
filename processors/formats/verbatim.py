"""The cells of a delimited file exactly as it has them, for copying beside predictions.

Rows are found in tidied lines, where a stray CR or NUL cannot hide a quote. Here each row gets those characters back.
"""

import contextlib
import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from xltune.processors.formats.cells import Cell, Row
from xltune.processors.formats.delimited import Dialect
from xltune.processors.rows import BadRow

# The csv module refuses a CR outside quotes, and before Python 3.11 any NUL. No decoded text holds a lone surrogate.
_HIDE = str.maketrans("\r\0", "\ud800\ud801")
_SHOW = str.maketrans("\ud800\ud801", "\r\0")


def hidden(text: str) -> str:
    """The text with stand-ins for CR and NUL, which the csv module takes for ordinary characters."""
    return text.translate(_HIDE)


def unhidden(text: str) -> str:
    return text.translate(_SHOW)


def verbatim_rows(rows: Iterable[Row], written_lines: Iterator[tuple[int, str]], dialect: Dialect) -> Iterator[Row]:
    """`rows` were split from the tidied form of `written_lines`."""
    for number, fields in rows:
        if isinstance(fields, BadRow):
            yield number, fields
            continue
        first = next(line for own_number, line in written_lines if own_number == number)
        more = islice(written_lines, sum(str(field).count("\n") for field in fields))
        text = "".join([first, *(line for _, line in more)]).rstrip("\r\n")
        readings = [reading for reading in _readings(text, dialect) if len(reading) == len(fields)]
        yield number, [_as_written(field, [one[place] for one in readings]) for place, field in enumerate(fields)]


def _readings(text: str, dialect: Dialect) -> Iterator[list[str]]:
    """The ways to split a row, with those first that keep the spaces after a separator."""
    yield dialect.split(text)
    if dialect.quote and dialect.quote in text:
        for skip_spaces in (False, True):
            with contextlib.suppress(csv.Error):
                yield [*map(unhidden, next(dialect.reader([hidden(text)], strict=False, skip_spaces=skip_spaces)))]


def _as_written(field: Cell, candidates: Sequence[str]) -> Cell:
    return next((one for one in candidates if one == field or _visible(one) == _visible(str(field))), field)


def _visible(text: str) -> str:
    return "".join(text.replace("\0", "").split())
