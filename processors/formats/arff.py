"""Weka's ARFF files, through liac-arff. SciPy's reader has no string attributes."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from xltune.processors.errors import UserError, shown
from xltune.processors.formats.cells import Sheet, Values
from xltune.processors.formats.text import TextFile


def read_arff(file: TextFile) -> Sheet:
    return Sheet(file.path, lambda: islice(_rows(file), 1, None), tuple(next(_rows(file))[1]))


def _rows(file: TextFile) -> Values:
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
        yield from ((number, values) for values in content["data"])
    except (arff.ArffException, ValueError, OverflowError):
        raise UserError(f"{file.path}, line {number}: cannot be read as ARFF: {shown(line)}. Correct it.") from None
