"""Numbers as people write them: scores and weights, with a decimal point or a decimal comma."""

import re
import unicodedata
from collections.abc import Iterable

from xltune.processors.errors import shown
from xltune.processors.rows import BadRow

# What is written in place of a missing number.
NO_NUMBER = frozenset(["na", "n/a", "#n/a", "nan", "inf", "-inf", "<na>", "null", "none", "-", "?", "\\n"])
_FLOAT32_MAX = 3.4e38
_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<group>[., '])\d{3}((?P=group)\d{3})*((?!(?P=group))[.,]\d+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # a decimal or a thousand


def _tidy(value: str) -> str:
    return unicodedata.normalize("NFKC", value).strip().replace("\u2212", "-")


def is_number(value: object) -> bool:
    if not isinstance(value, str) or len(value) > 60:
        return False
    return bool(_PLAIN.fullmatch(_tidy(value)) or _GROUPED.fullmatch(_tidy(value)))


def decimal_mark(values: Iterable[object]) -> str | None:
    """The decimal mark of a column, if its values show one and only one."""
    marks = set()
    for value in (_tidy(str(value)) for value in values if is_number(value)):
        grouped = _GROUPED.fullmatch(value)
        if not _EITHER.fullmatch(value):
            marks.update(set(value) & set(".,") - {grouped["group"] if grouped else ""})
    return marks.pop() if len(marks) == 1 else None


def parse_number(value: object, what: str, mark: str | None = None) -> float:
    if not is_number(value):
        raise BadRow(f"the {what} {shown(value)} is not a number. Write it like 4.5.")
    text = _tidy(str(value))
    if _EITHER.fullmatch(text):
        if text[-4] != (mark or "."):
            raise BadRow(
                f"the {what} {shown(value)} could be a decimal or a thousand. Write it with the column's decimal "
                f"mark ({mark or '.'}) and no thousands separator."
            )
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["group"], "")
    number = float(text.replace(",", "."))
    if abs(number) > _FLOAT32_MAX:
        raise BadRow(f"the {what} {shown(value)} is too large for the model. Scale the column down.")
    return number
