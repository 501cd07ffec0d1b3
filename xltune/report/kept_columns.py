"""`--keep_columns`: the columns of the input that stand before each prediction."""

from collections.abc import Callable, Iterator, Sequence

from xltune.processors import Example, UserError
from xltune.processors.corpus import Cells
from xltune.processors.errors import listed, shown
from xltune.processors.formats.column_names import name_key

ALL = ("all",)


def cells_of_examples(examples: Callable[[], Iterator[Example]], *, pairs: bool) -> Cells:
    """For data that is no table, such as a named task or a folder."""
    names = ("id", "text", "text_b")[: 3 if pairs else 2]
    return Cells(names, lambda: ((one.id, one.text_a, one.text_b or "")[: len(names)] for one in examples()))


def kept_cells(wanted: Sequence[str] | None, table: Cells, ids: Callable[[], Iterator[str]], source: str) -> Cells:
    """The whole table, or else the id and the columns that are named."""
    if wanted and tuple(name.lower() for name in wanted) == ALL:
        return table
    whole = ",".join(wanted or ())
    is_one_name = any(name_key(name) == name_key(whole) for name in table.names) and "," in whole
    places = [_place(name, table.names, source) for name in ([whole] if is_one_name else dict.fromkeys(wanted or ()))]
    names = tuple(table.names[place] for place in places)
    if "id" in names:
        return Cells(names, lambda: ([row[place] for place in places] for row in table.rows()))
    if not places:
        return Cells(("id",), lambda: ([one] for one in ids()))
    return Cells(
        ("id", *names),
        lambda: ([one, *(row[place] for place in places)] for one, row in zip(ids(), table.rows(), strict=True)),
    )


def _place(wanted: str, names: Sequence[str], source: str) -> int:
    exact = [place for place, name in enumerate(names) if name == wanted]
    found = exact or [place for place, name in enumerate(names) if name_key(name) == name_key(wanted)]
    if len(found) == 1:
        return found[0]
    if not found and wanted.isdecimal() and int(wanted) < len(names):
        return int(wanted)
    problem = "several columns" if found else "no column"
    raise UserError(
        f"--keep_columns: {source} has {problem} called {shown(wanted)}. Choose from {listed(names)}, "
        "by name or by number from 0, or give all."
    )
