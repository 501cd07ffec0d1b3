"""A feature column: what it holds, and how a cell of it becomes a value."""

import dataclasses
import functools
import re
import unicodedata
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from . import dates
from .written_numbers import LARGEST, NO_NUMBER, as_number, is_number

Value = float | str | None  # a number, a date's minutes, a category, or a gap

_GAPS = NO_NUMBER | {"", "nat", "--", "\u2013", "\u2014", "n.a.", "#nv"}
_YES = ("true", "yes", "y", "t", "x", "wahr", "ja", "vrai", "oui", "verdadero", "sí")
_NO = ("false", "no", "n", "f", "falsch", "nein", "faux", "non", "falso")
TRUTHS = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)
_CURRENCY = r"(?:[a-z]{0,2}[$€£¥₹₩₽]|usd|eur|gbp|chf|rm|kr)"
_DRESSED = re.compile(rf"(?P<sign>[-(]?) ?{_CURRENCY}? ?(?P<digits>.+?) ?(?:{_CURRENCY}|(?P<percent>%))? ?\)?")
_LONGEST = 200  # the characters of a cell that are read


class BadValue(ValueError):
    """What is wrong with one cell, and the remedy."""


def plain(cell: str) -> str:
    """What the spellings of one value have in common."""
    text = " ".join(unicodedata.normalize("NFKC", cell[:_LONGEST]).casefold().split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text) if not re.fullmatch(r"-?[1-9]\d{0,2}\.000", text) else text


def is_gap(text: str) -> bool:
    return text in _GAPS


def undressed(text: str) -> tuple[str, float] | None:
    """The digits of a number such as -$1,200 or 15%, and what to multiply them by. None if it is no number."""
    if (match := _DRESSED.fullmatch(text)) and is_number(match["digits"]):
        return match["digits"], (-1 if match["sign"] else 1) * (0.01 if match["percent"] else 1)
    return None


@dataclass(frozen=True)
class Feature:
    """True and false are the numbers 1 and 0. The two last fields say how a file writes the column, if it shows."""

    name: str
    kind: Literal["number", "date", "category"]
    decimal_mark: str | None = None
    is_day_first: bool | None = None

    def describe(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}

    def read(self, cell: object) -> Value:
        """From a table's text, or from a Python value. A number that is not text has a decimal point."""
        if isinstance(cell, list | tuple | np.ndarray):  # as a table's list is read
            cell = ", ".join(map(str, cell))
        is_text = isinstance(cell, str)
        return _read(
            self if is_text else dataclasses.replace(self, decimal_mark="."), "" if cell is None else str(cell)
        )

    def written(self, value: Value) -> str:
        if isinstance(value, float):
            return dates.written(value) if self.kind == "date" else f"{value:.7g}"
        return value or ""


@functools.lru_cache(maxsize=1 << 16)
def _read(feature: Feature, cell: str) -> Value:
    if is_gap(text := plain(cell)):
        return None
    if feature.kind == "category":
        return text.rstrip(".") or text
    if feature.kind == "date":
        return dates.of_serial(text) or _date(text, feature.is_day_first, cell[:60])
    if text in TRUTHS:
        return TRUTHS[text]
    if not (found := undressed(text)):
        raise BadValue(f"{cell[:60]!r} is not a number. Correct it, or leave the cell empty.")
    if abs(number := as_number(found[0], feature.decimal_mark or ".") * found[1]) > LARGEST:
        raise BadValue(f"{cell[:60]!r} is too large for the model. Scale the column down.")
    return float(f"{number:.12g}")  # a spreadsheet keeps fewer digits than a program writes


def _date(text: str, is_day_first: bool | None, cell: str) -> float:
    found, remedy = dates.readings(text), "Write it as year-month-day, like 2024-03-31."
    if not found:
        raise BadValue(f"{cell!r} is not a date that can be read. {remedy}")
    if is_day_first is None and len(set(found.values())) > 1:
        raise BadValue(f"{cell!r} could have the day or the month first, and nothing shows which. {remedy}")
    if is_day_first is not None and is_day_first not in found:
        raise BadValue(f"{cell!r} does not have the {'day' if is_day_first else 'month'} first, as others do. {remedy}")
    return found[is_day_first] if is_day_first is not None else next(iter(found.values()))
