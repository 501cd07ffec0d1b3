"""A sheet's rows of data, and what each of its columns holds from the first row to the last."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from xltune.predictor import dates
from xltune.processors.errors import listed, shown
from xltune.processors.formats.cells import SAMPLE_ROWS, Cell, Row, Sheet, is_blank, used_width, word_count
from xltune.processors.formats.column_names import name_key
from xltune.processors.rows import BadRow
from xltune.processors.tables.paths import JsonPath

_ROOM = 20_000_000  # characters, for the different values of all columns
_WORDS = re.compile(r"""(?!\[?\{["']|\(['"].*['"],?\)$)[\W\d]*[^\W\d]""")  # a letter, but not in an object or a list
_TIME, _ZONE = re.compile(r"(?i)\d\d?(:\d\d){1,2}( ?[ap]m)?"), re.compile(r"(?<=:\d\d) [A-Z]{3,4}\b")


@dataclass
class Contents:
    """The cells of one column that are not blank. A column of texts has too many different ones to count them all."""

    room: int  # for more values, in characters
    values: Counter[Cell] = field(default_factory=Counter)
    filled: int = 0

    def add(self, cell: Cell) -> None:
        if cell and not is_blank(cell):
            self.filled += 1
            if self.room > 0:
                self.room -= 0 if cell in self.values else len(str(cell)) + 50
                self.values[cell] += 1

    def mean(self, measure: Callable[[str], float]) -> float:
        """Over a thousand of the values, from all over the column. Of a test, the share of the cells that pass it."""
        values = [*islice(self.values.items(), 0, None, 1 + len(self.values) // SAMPLE_ROWS)]
        return sum(count * measure(str(cell)) for cell, count in values) / max(sum(count for _, count in values), 1)

    @property
    def distinct_share(self) -> float:
        return len(self.values) / max(self.values.total(), 1)

    @cached_property
    def words(self) -> float:
        """In the average cell. Lists, objects and numbers have none."""
        return self.mean(lambda cell: word_count(cell) if _WORDS.match(cell) else 0)

    @property
    def counts_rows(self) -> bool:
        return self.distinct_share == self.mean(str.isdecimal) == 1

    @property
    def is_prose(self) -> bool:
        return self.words >= 6 or (self.words >= 2 and self.distinct_share > 0.5)

    @cached_property
    def holds_dates(self) -> bool:
        """Or times of day."""
        return self.mean(lambda cell: bool(_TIME.fullmatch(cell) or dates.readings(_ZONE.sub("", cell[:80])))) > 0.9


@dataclass
class Table:
    sheet: Sheet
    names: tuple[str, ...] | None
    start: int  # how many of the sheet's rows lie above the data
    width: int
    min_width: int  # a row with fewer fields has lost one
    paths: list[JsonPath] = field(default_factory=list)  # further columns, numbered from `width` on

    @property
    def source(self) -> str:
        return self.sheet.source

    def rows(self) -> Iterator[Row]:
        return islice(self.sheet.rows(), self.start, None)

    def is_header(self, cells: Sequence[Cell]) -> bool:
        """Files that were joined have it again among their rows."""
        return self.sheet.names is None and self.width > 1 and tuple(cells) == self.names

    def readable_rows(self) -> Iterator[Sequence[Cell]]:
        rows = (cells for _, cells in self.rows() if not isinstance(cells, BadRow))
        return (cells for cells in rows if used_width(cells) <= self.width and not self.is_header(cells))

    @cached_property
    def contents(self) -> list[Contents]:
        """Of each column and path."""
        found = [Contents(_ROOM // self.width) for _ in range(self.width)]
        for cells in self.readable_rows():
            for contents, cell in zip(found, cells, strict=False):
                contents.add(cell)
        return found

    def add_paths(self, names: Iterable[str]) -> None:
        """Adds a column for each of the names that is a path into one of the table's own, and leads to something."""
        paths = (JsonPath.parse(name, self.names or ()) for name in names)
        found = {path: Contents(_ROOM // 10) for path in paths if path and path not in self.paths}
        for cells in self.readable_rows() if found else ():
            for path, contents in found.items():
                for cell in path.values(cells):
                    contents.add(cell)
        self.paths += [path for path in found if found[path].filled]
        self.contents += [contents for contents in found.values() if contents.filled]

    def called(self, name: str) -> list[int]:
        """The columns with this name, or else with this name in another spelling."""
        names = [*(self.names or ()), *(path.name for path in self.paths)]
        exact = [index for index, own in enumerate(names) if own == name]
        return exact or [index for index, own in enumerate(names) if own and name_key(own) == name_key(name)]

    def key(self, index: int) -> str | int:
        """A column's name, or its number where it has no name of its own."""
        return self._keys[index] if index < self.width else self.paths[index - self.width].name

    @cached_property
    def _keys(self) -> list[str | int]:
        counts = Counter(names := self.names or [""] * self.width)
        return [name if name and counts[name] == 1 else index for index, name in enumerate(names)]

    def named(self, indexes: Sequence[int]) -> str:
        """Columns as a message names them."""
        return f"column{'s' if len(indexes) > 1 else ''} {listed([*map(self.key, indexes)])}"

    def described(self, indexes: Sequence[int]) -> str:
        """Columns to choose from, each with one of its values."""
        firsts = ((index, islice(self.contents[index].values, 1)) for index in indexes[:12])
        parts = [shown(self.key(i), 40) + "".join(f" (such as {shown(c, 30)})" for c in first) for i, first in firsts]
        return ", ".join(parts) + (", ..." if len(indexes) > 12 else "")

    def is_nameless(self, index: int) -> bool:
        """Whether the header has no name for the column, or only the one that pandas makes up."""
        return bool(self.names and index < self.width and re.fullmatch(r"(Unnamed: \d+)?", self.names[index]))

    def is_stray(self, index: int) -> bool:
        """Whether a column is nearly empty, as one is that takes the overflow of texts with a comma."""
        return self.contents[index].filled < (0.5 if self.is_nameless(index) else 0.1) * self.row_count

    @cached_property
    def row_count(self) -> int:
        """That of the fullest column."""
        return max(contents.filled for contents in self.contents)
