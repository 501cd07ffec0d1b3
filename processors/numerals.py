"""Scores and weights in a table's cells."""

from xltune.predictor.written_numbers import LARGEST, NO_NUMBER, as_number, decimal_mark, doubtful_mark, is_number
from xltune.processors.errors import shown
from xltune.processors.rows import BadRow

__all__ = ["NO_NUMBER", "decimal_mark", "is_number", "parse_number"]


def parse_number(value: object, what: str, mark: str | None = None) -> float:
    if not is_number(value):
        raise BadRow(f"the {what} {shown(value)} is not a number. Write it like 4.5.")
    if doubtful_mark(str(value)) not in (None, mark or "."):
        raise BadRow(
            f"the {what} {shown(value)} could be a decimal or a thousand. Write it with the column's decimal "
            f"mark ({mark or '.'}) and no thousands separator."
        )
    if abs(number := as_number(str(value), mark or ".")) > LARGEST:
        raise BadRow(f"the {what} {shown(value)} is too large for the model. Scale the column down.")
    return number
