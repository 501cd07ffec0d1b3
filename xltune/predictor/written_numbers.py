"""Numbers as people write them, with a decimal point or a decimal comma."""

import re
import unicodedata
from collections.abc import Iterable

# What is written in place of a missing number.
NO_NUMBER = frozenset(["na", "n/a", "#n/a", "nan", "inf", "-inf", "<na>", "null", "none", "-", "?", "\\n"])
LARGEST = 3.4e38  # that float32 holds
_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<group>[., '])\d{3}((?P=group)\d{3})*((?!(?P=group))[.,]\d+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


def _tidy(value: str) -> str:
    return unicodedata.normalize("NFKC", value).strip().replace("\u2212", "-").replace("\u2019", "'")


def is_number(value: object) -> bool:
    if not isinstance(value, str) or len(value) > 60:
        return False
    return bool(_PLAIN.fullmatch(_tidy(value)) or _GROUPED.fullmatch(_tidy(value)))


def doubtful_mark(value: str) -> str | None:
    """The mark in a number such as 1,250, which could be a decimal or a thousand."""
    return match[1] if (match := _EITHER.fullmatch(_tidy(value))) else None


def decimal_mark(values: Iterable[object]) -> str | None:
    """The decimal mark of a column, if its values show one and only one."""
    marks = set()
    for value in (_tidy(str(value)) for value in values if is_number(value)):
        grouped = _GROUPED.fullmatch(value)
        if not _EITHER.fullmatch(value):
            marks.update(set(value) & set(".,") - {grouped["group"] if grouped else ""})
            marks.update({".": ",", ",": "."}.get(grouped["group"], "") if grouped else "")
    return marks.pop() if len(marks) == 1 else None


def as_number(value: str, mark: str) -> float:
    """Of a value for which `is_number` holds. The decimal mark settles one that could be read in two ways."""
    text = _tidy(value)
    if (grouped := _GROUPED.fullmatch(text)) and doubtful_mark(text) != mark:
        text = text.replace(grouped["group"], "")
    return float(text.replace(",", "."))
