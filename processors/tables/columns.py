"""Decides which columns hold the text, the label, the id and the weight."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from processors.errors import UserError, listed, shown
from processors.formats import names
from processors.formats.cells import is_blank
from processors.formats.names import name_key
from processors.numerals import is_number
from processors.options import TableOptions
from processors.rows import BadRow
from processors.tables.header import Table, word_count

ROLES = ("text", "text_b", "label", "id", "weight")


Found = dict[str, tuple[int, ...]]  # the columns of each role so far


@dataclass(frozen=True)
class Columns:
    """The column numbers of each role, from 0. A text may be joined from several; an id or a weight has at most one."""

    text: tuple[int, ...]
    text_b: tuple[int, ...] = ()
    label: tuple[int, ...] = ()
    id: tuple[int, ...] = ()
    weight: tuple[int, ...] = ()

    def chosen(self) -> Found:
        return {role: indexes for role, indexes in asdict(self).items() if indexes}

    def record(self, table: Table) -> dict[str, Any]:
        """What a later file's columns are matched with: names, and positions for a file without a header.

        A role with several columns has a list of each.
        """
        record: dict[str, Any] = {"layout": table.sheet.layout, "width": table.width}
        for role, indexes in self.chosen().items():
            for name, values in ((role, [*map(table.key, indexes)]), (f"{role}_position", [*indexes])):
                record[name] = values if len(values) > 1 else values[0]
        return record


def recorded(record: Mapping[str, Any], name: str) -> list[Any]:
    """An entry of `Columns.record` as a list, however many columns it names."""
    value = record.get(name, [])
    return value if isinstance(value, list) else [value]


def choose_columns(
    table: Table,
    options: TableOptions,
    remembered: Mapping[str, Any],
    *,
    labelled: bool,
    pairs: bool | None,
    is_first_file: bool,
) -> Columns:
    """Flags first, then the training file's columns, then familiar names, then the content.

    `is_first_file` is false for the later files of one command, which need not have the columns that the flags name.
    """
    in_use = [index for index in range(table.width) if table.column(index) or isinstance(table.key(index), str)]
    if labelled and len(in_use) < 2:
        raise UserError(
            f"{table.source} has only one column ({_described(table, in_use)}), but a text and a label are needed. "
            "Add the labels, or set --separator if the columns were not told apart. "
            "Text without labels goes in --unlabeled_file or --predict_file."
        )
    if table.sheet.layout == "folder" and not pairs:
        return Columns(text=(1,), label=(2,) if labelled else (), id=(0,))
    if len(in_use) < 2 and not pairs:
        return Columns(text=(in_use[0] if in_use else 0,))

    roles = [
        role
        for role in ROLES
        if (labelled or role not in ("label", "weight")) and (role != "text_b" or pairs is not False)
    ]
    found: Found = {}
    for role in roles:
        wanted = getattr(options, f"{role}_column")
        indexes = () if wanted is None else _columns_from_flag(table, role, str(wanted), is_first_file=is_first_file)
        if len(_unassigned(indexes, found)) < len(indexes):
            raise UserError(f"{table.source}: --{role}_column={wanted} is named by another flag too. Change one.")
        if indexes:
            found[role] = indexes
    for role in (role for role in roles if role not in found):
        indexes = _columns_from_training(table, role, remembered)
        if indexes and len(_unassigned(indexes, found)) == len(indexes):
            found[role] = indexes

    if table.sheet.layout == "label_first" and not found:
        found = {"text": (1,)}
    _find_texts(table, found, in_use, pairs)
    if "id" not in found and (index := _obvious_id(table, _unassigned(in_use, found))) is not None:
        found["id"] = (index,)
    if labelled and "label" not in found:
        found["label"] = (_find_label(table, _unassigned(in_use, found)),)
    return Columns(**found)


def _unassigned(columns: Sequence[int], found: Found) -> list[int]:
    taken = {index for indexes in found.values() for index in indexes}
    return [index for index in columns if index not in taken]


def _described(table: Table, columns: Sequence[int]) -> str:
    parts = [
        shown(table.key(index), 40) + "".join(f" (such as {shown(cell, 30)})" for cell in table.column(index)[:1])
        for index in columns[:12]
    ]
    return ", ".join(parts) + (", ..." if len(columns) > 12 else "")


def _columns_called(table: Table, name: str) -> list[int]:
    exact = [index for index, own in enumerate(table.names or ()) if own == name]
    return exact or [index for index, own in enumerate(table.names or ()) if own and name_key(own) == name_key(name)]


def _columns_from_flag(table: Table, role: str, wanted: str, *, is_first_file: bool) -> tuple[int, ...]:
    """A later file that lacks one of them gives none, and is then matched with the training file."""
    is_joined = role in ("text", "text_b") and not _columns_called(table, wanted)
    parts = [part.strip() for part in wanted.split(",") if part.strip()] if is_joined else []
    found = [_column_from_flag(table, role, part, is_first_file=is_first_file) for part in parts or [wanted]]
    indexes = tuple(index for index in found if index is not None)
    if len(set(indexes)) < len(indexes):
        raise UserError(f"{table.source}: --{role}_column={wanted} names a column twice. Name each once.")
    return indexes if len(indexes) == len(found) else ()


def _column_from_flag(table: Table, role: str, wanted: str, *, is_first_file: bool) -> int | None:
    matches = _columns_called(table, wanted)
    if len(matches) > 1:
        raise UserError(
            f"{table.source} has several columns called {shown(wanted)}. "
            f"Set --{role}_column to one of {listed(matches)}."
        )
    if matches:
        return matches[0]
    if not is_first_file:
        return None
    if re.fullmatch(r"-?[0-9]{1,9}", wanted) and -table.width <= int(wanted) < table.width:
        return int(wanted) % table.width
    note = "" if table.names else " No header was found, so give a number from 0, or set --header."
    raise UserError(
        f"--{role}_column={wanted} is not a column of {table.source}. "
        f"Choose from {_described(table, range(table.width))}.{note}"
    )


def _columns_from_training(table: Table, role: str, remembered: Mapping[str, Any]) -> tuple[int, ...]:
    keys = recorded(remembered, role)
    if table.names and keys and all(isinstance(key, str) for key in keys):
        lacking = [key for key in keys if not _columns_called(table, key)]
        if 0 < len(lacking) < len(keys):
            raise UserError(
                f"{table.source} has no column {listed(lacking)}, but the training file's {role} came from "
                f"{listed(keys)}. Add it, even if empty, or choose with --{role}_column in a command of its own."
            )
        return () if lacking else tuple(_columns_called(table, key)[0] for key in keys)
    if not keys or remembered.get("width") != table.width:
        return ()
    # As many columns need not mean the same ones: "text, label" in training may be "id, text" now.
    positions = recorded(remembered, f"{role}_position") or keys
    texts = recorded(remembered, "text_position") + recorded(remembered, "text_b_position")
    prose = [index for index in range(table.width) if _is_prose(table, index)]
    if prose and not set(prose) & set(texts):
        return ()
    if role in ("id", "weight") and positions[0] in prose:
        return ()
    return tuple(map(int, positions))


def _with_names(table: Table, columns: Sequence[int], keys: frozenset[str]) -> list[int]:
    return [index for index in columns if table.names and name_key(table.names[index]) in keys]


def _mean_words(table: Table, index: int) -> float:
    cells = table.column(index)[:200]
    words = sum(word_count(cell[:500]) for cell in cells if isinstance(cell, str) and re.search(r"[^\W\d]", cell[:500]))
    return words / max(len(cells), 1)


def _distinct_share(table: Table, index: int) -> float:
    cells = table.column(index)
    return len(set(cells)) / max(len(cells), 1)


def _is_prose(table: Table, index: int) -> bool:
    words = _mean_words(table, index)
    return words >= 6 or (words >= 2 and _distinct_share(table, index) > 0.5)


def _find_texts(table: Table, found: Found, in_use: Sequence[int], pairs: bool | None) -> None:
    free = _unassigned(in_use, found)
    if "text" not in found and "text_b" not in found and pairs is not False:
        for first, second in names.PAIRS:
            a, b = _with_names(table, free, frozenset([first])), _with_names(table, free, frozenset([second]))
            if a and b:
                found |= {"text": (a[0],), "text_b": (b[0],)}
                return

    not_text = _with_names(table, free, names.ID | names.LABEL[0])
    prose = [index for index in free if index not in not_text and _is_prose(table, index)]
    if pairs:
        needed = [role for role in ("text", "text_b") if role not in found]
        if needed and len(prose) != len(needed):
            raise UserError(
                f"{table.source}: the task takes pairs of texts. Set --text_column and --text_b_column to two of "
                f"{_described(table, in_use)}."
            )
        found |= {role: (index,) for role, index in zip(needed, prose, strict=False)}
    elif "text" not in found:
        found["text"] = (_single_text(table, [index for index in free if index not in not_text], prose),)


def _single_text(table: Table, free: Sequence[int], prose: Sequence[int]) -> int:
    wordy = [index for index in free if _mean_words(table, index) > 0.5]
    for candidates in (
        _with_names(table, free, names.TEXT[0]),
        _with_names(table, prose or wordy, names.TEXT[1]),
        prose,
        [index for index in wordy if _distinct_share(table, index) > 0.6],
        [index for index in wordy if _mean_words(table, index) >= 3],
        wordy,
    ):
        if candidates:
            return _only_one(table, candidates, "text", "--text_column, and --text_b_column for pairs")
    raise UserError(
        f"{table.source}: no column looks like text. Set --text_column to one of "
        f"{_described(table, range(table.width))}."
    )


def _obvious_id(table: Table, free: Sequence[int]) -> int | None:
    exact = _with_names(table, free, frozenset(["id"])) or _with_names(table, free, names.ID)
    if exact:
        return exact[0]
    suffixed = [
        index
        for index in free
        if re.search(r"[\s_-](id|Id|ID)$|[a-z](Id|ID)$", str(table.key(index)))
        and not re.match(r"label|class|categor|target", str(table.key(index)), re.IGNORECASE)
        and _distinct_share(table, index) == 1
    ]
    return suffixed[0] if len(suffixed) == 1 else None


def _only_one(table: Table, candidates: Sequence[int], role: str, flags: str) -> int:
    if len(candidates) > 1:
        raise UserError(f"{table.source}: the {role} could be in {_described(table, candidates)}. Choose with {flags}.")
    return candidates[0]


def _find_label(table: Table, free: Sequence[int]) -> int:
    candidates = _with_names(table, free, names.LABEL[0]) or _with_names(table, free, names.LABEL[1])
    if not candidates:
        used = [index for index in free if table.column(index)]
        candidates = used if len(used) < 2 else _label_like(table, used)
    if candidates:
        return _only_one(table, candidates, "label", "--label_column")
    raise UserError(
        f"{table.source}: no column looks like labels. Add one, or set --label_column to one of "
        f"{_described(table, range(table.width))}."
    )


def _label_like(table: Table, columns: Sequence[int]) -> list[int]:
    """The columns of scores or of repeated values. All rows count, since a sorted file starts with a single class."""
    most = 1000
    values: dict[int, set[object]] = {index: set() for index in columns}
    rows = 0
    for _, cells in table.rows():
        if not isinstance(cells, BadRow) and len(cells) > max(columns):
            rows += 1
            for index, seen in values.items():
                if len(seen) < most and not is_blank(cells[index]):
                    seen.add(hash(cells[index]))

    def has_scores(index: int) -> bool:
        cells = [str(cell) for cell in table.column(index)]
        return sum(map(is_number, cells)) > 0.8 * len(cells) and any(re.search(r"[.,]\d*[1-9]", cell) for cell in cells)

    def repeats(index: int) -> bool:
        count = len(values[index])
        return count < 0.8 * rows if count < most else _distinct_share(table, index) < 0.8

    return [index for index in columns if len(values[index]) > 1 and (repeats(index) or has_scores(index))]
