"""Weka's ARFF files, through liac-arff. SciPy's reader has no string attributes."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from xltune.processors.errors import UserError, shown
from xltune.processors.formats.cells import SAMPLE_ROWS, Sheet, as_cell
from xltune.processors.formats.text import TextFile


def looks_like_arff(file: TextFile) -> bool:
    lines = (line.strip() for _, line in islice(file.lines(), SAMPLE_ROWS))
    first = next((line for line in lines if line and not line.startswith("%")), "")
    return bool(re.match(r"@relation\s", first, re.IGNORECASE))


def read_arff(file: TextFile) -> Sheet:
    return Sheet(file.path, lambda: islice(_rows(file), 1, None), tuple(next(_rows(file))[1]))


def _rows(file: TextFile) -> Iterator[tuple[int, list[Any]]]:
    """The names of the attributes, and then each row."""
    import arff

    number, line = 0, ""

    def lines() -> Iterator[str]:
        nonlocal number, line
        for number, line in file.lines():  # noqa: B007
            yield line.strip().replace("\t", " ") if line.lstrip().startswith("@") else line

    try:
        content: Any = arff.load(lines(), return_type=arff.DENSE_GEN)
        yield number, [name for name, _ in content["attributes"]]
        for values in content["data"]:
            yield number, [as_cell(value) for value in values]
    except (arff.ArffException, ValueError, OverflowError) as error:
        raise UserError(
            f"{file.path}, line {number}: cannot be read as ARFF ({type(error).__name__}): {shown(line)}. "
            "Correct it, or save the data as CSV."
        ) from None
