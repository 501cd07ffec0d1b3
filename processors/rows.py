"""The checking loop that every reader shares: rows in, examples out, and a bad row named or skipped."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from xltune.processors import limits
from xltune.processors.corpus import Example
from xltune.processors.errors import Notices, UserError

T = TypeVar("T")
Place = int | str  # a line number, or words such as "row 7"
SKIP_ADVICE = "To leave out such rows, add --skip_bad_rows."


class BadRow(Exception):
    """What is wrong with one row, and the remedy. Readers yield it in place of the row, so that they can go on."""


class ShortRow(BadRow):
    """A row with too few fields."""


def located(source: str, place: Place) -> str:
    return f"{source}, line {place}" if isinstance(place, int) else f"{source}, {place}"


def checked_examples(
    rows: Iterable[tuple[Place, T | BadRow]],
    convert: Callable[[T, int], Example],
    *,
    source: str,
    split: str,
    skip_bad_rows: bool,
    notices: Notices,
    always_skip: tuple[type[BadRow], ...] = (),
) -> Iterator[Example]:
    """Converts each row, given its number from 0. Only training data may lose rows, and the loss is reported."""
    for_training = split in ("train", "unlabeled")
    kept = skipped = 0
    first_fault = ""
    stop = ""  # the fault that ends the pass, once a good row has shown that skipping would help
    for number, (place, row) in enumerate(rows):
        try:
            if isinstance(row, BadRow):
                raise row
            example = convert(row, number)
        except BadRow as fault:
            message = f"{located(source, place)}: {fault}"
            if not for_training:
                note = " (--skip_bad_rows applies to training data only.)" if skip_bad_rows else ""
                raise UserError(message + note) from None
            if not skip_bad_rows and not isinstance(fault, always_skip):
                stop = stop or f"{message} {SKIP_ADVICE}"
            skipped += 1
            first_fault = first_fault or message
        else:
            kept += 1
            if not stop:
                yield example
        if stop and kept:
            raise UserError(stop)

    if not kept:
        cause = f"Every row is bad. The first: {first_fault}" if skipped else "Check that it is the right file."
        raise UserError(f"{source} has no {split} examples. {cause}")
    if skipped:
        notices.warn(f"Skipped {skipped:,} of {kept + skipped:,} rows of {source}. The first: {first_fault}")


def checked_text(value: object) -> str:
    """A text within the size limit, without the half characters that tokenizers cannot encode."""
    if not isinstance(value, str):
        raise BadRow(f"the text is a {'list' if isinstance(value, tuple) else type(value).__name__}. Give a string.")
    if len(value) > limits.FIELD_CHARS:
        raise BadRow(f"the text has {len(value):,} characters, over the limit of {limits.FIELD_CHARS:,}. Shorten it.")
    return value if value.isascii() else value.encode("utf-8", "replace").decode()
