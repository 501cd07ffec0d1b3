"""Decides which columns hold the text, the label, the id and the weight."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from xltune.processors.errors import UserError, listed, shown, typed
from xltune.processors.formats import column_names as names
from xltune.processors.formats.column_names import name_key
from xltune.processors.labels import yes_or_no
from xltune.processors.options import TableOptions
from xltune.processors.tables import column_contents as contents
from xltune.processors.tables.header import Table
from xltune.processors.tables.layouts import Layout, first_filled, is_bookkeeping
from xltune.processors.tables.paths import JsonPath

ROLES = ("text", "text_b", "label", "id", "weight")
ASKED_ROLES = ("features", "group", "time")  # no column gets one of these unasked


Found = dict[str, tuple[int, ...]]  # the columns of each role so far


@dataclass(frozen=True)
class Columns:
    """The column numbers of each role, from 0."""

    text: tuple[int, ...]
    text_b: tuple[int, ...] = ()
    label: tuple[int, ...] = ()
    id: tuple[int, ...] = ()
    weight: tuple[int, ...] = ()
    verdict: tuple[int, ...] = ()  # says whether a row's label was accepted
    further: tuple[int, ...] = ()  # the other targets
    features: tuple[int, ...] = ()
    group: tuple[int, ...] = ()
    time: tuple[int, ...] = ()

    def chosen(self) -> Found:
        return {role: indexes for role, indexes in asdict(self).items() if indexes}

    def record(self, table: Table) -> dict[str, Any]:
        """What a later file's columns are matched with: names, and positions for a file without a header.

        A role with several columns has a list of each. `unread` names the texts that must not stand in for its own.
        """
        record: dict[str, Any] = {"layout": table.sheet.layout, "width": table.width}
        for role, indexes in self.chosen().items():
            for name, values in ((role, [*map(table.key, indexes)]), (f"{role}_position", [*indexes])):
                record[name] = values if len(values) > 1 else values[0]
        others = [table.key(i) for i in _unassigned(range(table.width), self.chosen()) if contents.is_prose(table, i)]
        if unread := [key for key in others if isinstance(key, str)]:
            record["unread"] = unread
        return record


def recorded(record: Mapping[str, Any], name: str) -> list[Any]:
    """An entry of `Columns.record` as a list, however many columns it names."""
    value = record.get(name, [])
    return value if isinstance(value, list) else [value]


def flagged(options: TableOptions, role: str) -> tuple[str, str]:
    """The flag that names a role's columns, and its value, which is empty if it is not set."""
    if role == "label" and options.label_columns:
        return "--label_columns", ",".join(options.label_columns)
    if role == "features":
        return "--feature_columns", ",".join(options.feature_columns or ())
    value = getattr(options, f"{role}_column")
    return f"--{role}_column", "" if value is None else str(value)


def choose_columns(
    table: Table,
    options: TableOptions,
    remembered: Mapping[str, Any],
    layout: Layout | None,
    *,
    labelled: bool,
    asked: Sequence[str],
    pairs: bool | None,
    is_first_file: bool,
) -> Columns:
    """Flags first, then the training file's columns, then a known layout, then familiar names, then the content.

    `is_first_file` is false for the later files of one command, which need not have the columns that the flags name.
    `asked` has those of `ASKED_ROLES` that this file is read for.
    """
    others = {role: _asked_columns(table, role, options, remembered, is_first_file=is_first_file) for role in asked}
    in_use = [index for index in range(table.width) if table.column(index) or isinstance(table.key(index), str)]
    has_one_column = len(in_use) < 2 and not table.paths
    if labelled and has_one_column:
        raise UserError(
            f"{table.source} has only one column ({_described(table, in_use)}), but a text and a label are needed. "
            "Add the labels, or set --separator if the columns were not told apart (--separator=space if each line "
            "starts with its label). "
            "Text without labels goes in --unlabeled_file or --predict_file."
        )
    if table.sheet.layout == "folder" and not pairs:
        return Columns(text=(1,), label=(2,) if labelled else (), id=(0,))
    if has_one_column and not pairs:
        return Columns(text=(in_use[0] if in_use else 0,))

    roles = [
        role
        for role in ROLES
        if (labelled or role not in ("label", "weight")) and (role != "text_b" or pairs is not False)
    ]
    found: Found = {}
    for role in roles:
        flag, wanted = flagged(options, role)
        indexes = _columns_from_flag(table, flag, wanted, is_first_file=is_first_file) if wanted else ()
        if len(_unassigned(indexes, found)) < len(indexes):
            raise UserError(f"{table.source}: {flag}={wanted} is named by another flag too. Change one.")
        if indexes:
            found[role] = indexes
    if "label" in found and not options.label_columns:
        found["label"], found["further"] = found["label"][:1], found["label"][1:]
    if labelled and not found.get("further"):
        found["further"] = _columns_from_training(table, "further", remembered)
    for role in (role for role in roles if role not in found):
        indexes = _columns_from_training(table, role, remembered)
        if layout and not indexes and (role == "label" or (role == "text" and not pairs)):
            indexes = first_filled(table, getattr(layout, role))
        if indexes and len(_unassigned(indexes, found)) == len(indexes):
            found[role] = indexes
    if labelled and layout and layout.needs_label and "label" not in found:
        raise UserError(
            f"{table.source} looks like {layout.name}, but has no choices in {layout.columns[0]}. "
            "Name the column or path that has it with --label_column."
        )

    taught = {role: found.get(role, ()) for role in ("text", "text_b", "label", "further")}
    for role, tiers in (("text", names.TEXT), ("label", names.LABEL)):
        taught[role] = taught[role] or tuple(_with_names(table, in_use, tiers[0])[:1])
    for role, indexes in others.items():
        if shared := [index for index in indexes if index not in _unassigned(indexes, taught)]:
            flag = flagged(options, role)[0]
            raise UserError(f"{table.source}: {table.named(shared)} is a text or a label. Leave it out of {flag}.")
    found = {role: indexes for role, indexes in (found | others).items() if indexes}
    if table.sheet.layout == "label_first" and not found:
        found = {"text": (1,)}
    of_the_user = [index for index in in_use if not is_bookkeeping(table, layout, index)]
    title = _title(table, _unassigned(of_the_user, found)) if options.joins_title and "text" not in found else []
    _find_texts(table, found, [index for index in of_the_user if index not in title], pairs)
    if "text_b" not in found:
        found["text"] = (*title, *found["text"])
    if "id" not in found and (index := _obvious_id(table, _unassigned(in_use, found))) is not None:
        found["id"] = (index,)
    if labelled and "label" not in found:
        found["label"] = _find_label(table, _unassigned(of_the_user, found))
    return Columns(**found)


def _asked_columns(
    table: Table, role: str, options: TableOptions, remembered: Mapping[str, Any], *, is_first_file: bool
) -> tuple[int, ...]:
    """A trained model's features are fixed, and every file must have them. A dev file may lack the group."""
    flag, wanted = flagged(options, role)
    keys = recorded(remembered, role)
    if not keys:
        if wanted and role == "features" and remembered:
            raise UserError(f"The model was trained without {flag}. Leave it out, or train in a new --output_dir.")
        return _columns_from_flag(table, flag, wanted, is_first_file=is_first_file) if wanted else ()
    if not (indexes := _columns_from_training(table, role, remembered)) and role != "group":
        raise _lacks_trained_column(table, role, keys, keys)
    return indexes


def _title(table: Table, free: Sequence[int]) -> list[int]:
    """The one column that is called a title or a subject, and holds prose, if a body stands beside it."""
    prose = [index for index in _plausible(table, free) if table.column(index) and contents.is_prose(table, index)]
    titles = [index for index in prose if table.names and name_key(str(table.key(index))).endswith(names.TITLE)]
    bodies = [index for index in prose if index not in titles]
    has_body = len(bodies) == 1 or any(len(_with_names(table, bodies, tier)) == 1 for tier in names.TEXT)
    return titles if len(titles) == 1 and has_body and not any("," in str(table.key(i)) for i in prose) else []


def check_trained_texts(
    table: Table, columns: Columns, options: TableOptions, remembered: Mapping[str, Any], *, is_first_file: bool
) -> None:
    """Refuses a table in which a part of the model's text, or another text, would stand for the whole.

    Plain lines are taken to be whole texts, and so is a lone column with a name such as "text".
    """
    if table.sheet.layout != "table" and not (table.sheet.layout == "lines" and table.names):
        return
    trained = {role: recorded(remembered, role) for role in ("text", "text_b")}
    has_a_part = any(table.called(str(key)) for keys in trained.values() for key in keys)
    has_unused = any(map(table.column, _unassigned(range(table.width), columns.chosen())))
    for role, keys in trained.items():
        lacking = [key for key in keys if not table.called(str(key))]
        if not (lacking and (indexes := getattr(columns, role))):
            continue
        if len(indexes) == len(keys) and not (table.names and all(isinstance(key, str) for key in keys)):
            continue  # they were matched by position
        was_unread = any(index in indexes for key in recorded(remembered, "unread") for index in table.called(key))
        is_whole = not has_unused and (not table.names or bool(_with_names(table, indexes[:1], names.TEXT[0])))
        if has_a_part or was_unread or (len(keys) > 1 and not is_whole):
            flag, wanted = flagged(options, role)
            if not (wanted and _columns_from_flag(table, flag, wanted, is_first_file=is_first_file)):
                raise _lacks_trained_column(table, role, keys, lacking)


def _lacks_trained_column(table: Table, role: str, keys: Sequence[Any], lacking: Sequence[Any]) -> UserError:
    flag = "--label_columns" if role == "label" else f"--{role}_column"
    if role in (*ASKED_ROLES, "further"):
        return UserError(f"{table.source} has no column {listed(lacking)}, which the training file has. Add it.")
    return UserError(
        f"{table.source} has no column {listed(lacking)}, but the training file's {role} came from {listed(keys)}. "
        f"Add it, or choose with {flag} in a command of its own."
    )


def _unassigned(columns: Sequence[int], found: Found) -> list[int]:
    taken = {index for indexes in found.values() for index in indexes}
    return [index for index in columns if index not in taken]


def _described(table: Table, columns: Sequence[int]) -> str:
    parts = [
        shown(table.key(index), 40) + "".join(f" (such as {shown(cell, 30)})" for cell in table.column(index)[:1])
        for index in columns[:12]
    ]
    return ", ".join(parts) + (", ..." if len(columns) > 12 else "")


def _columns_from_flag(table: Table, flag: str, wanted: str, *, is_first_file: bool) -> tuple[int, ...]:
    """A later file that lacks one of them gives none, and is then matched with the training file."""
    is_list = flag.startswith(("--text", "--label", "--feature")) and not table.called(wanted)
    parts = [part.strip() for part in wanted.split(",") if part.strip()] if is_list else []
    found = [_column_from_flag(table, flag, part, is_first_file=is_first_file) for part in parts or [wanted]]
    indexes = tuple(index for index in found if index is not None)
    if len(set(indexes)) < len(indexes):
        raise UserError(f"{table.source}: {flag}={wanted} names a column twice. Name each once.")
    return indexes if len(indexes) == len(found) else ()


def _column_from_flag(table: Table, flag: str, wanted: str, *, is_first_file: bool) -> int | None:
    matches = table.called(wanted)
    if len(matches) > 1:
        raise UserError(
            f"{table.source} has several columns called {shown(wanted)}. Set {flag} to one of {listed(matches)}."
        )
    if matches:
        return matches[0]
    if not is_first_file:
        return None
    if re.fullmatch(r"-?[0-9]{1,9}", wanted) and -table.width <= int(wanted) < table.width:
        return int(wanted) % table.width
    note = "" if table.names else " No header was found, so give a number from 0, or set --header."
    if path := JsonPath.parse(wanted, table.names or ()):
        note += f" As a path, it leads to nothing in {shown(table.key(path.column))}."
    raise UserError(
        f"{flag}={wanted} is not a column of {table.source}. Choose from {_described(table, range(table.width))}.{note}"
    )


def _columns_from_training(table: Table, role: str, remembered: Mapping[str, Any]) -> tuple[int, ...]:
    keys = recorded(remembered, role)
    if table.names and keys and all(isinstance(key, str) for key in keys):
        lacking = [key for key in keys if not table.called(key)]
        if 0 < len(lacking) < len(keys):
            raise _lacks_trained_column(table, role, keys, lacking)
        return () if lacking else tuple(table.called(key)[0] for key in keys)
    if not keys or remembered.get("width") != table.width:
        return ()
    # As many columns need not mean the same ones: "text, label" in training may be "id, text" now.
    positions = recorded(remembered, f"{role}_position") or keys
    if max(positions) >= table.width:  # a path
        return ()
    texts = recorded(remembered, "text_position") + recorded(remembered, "text_b_position")
    prose = [index for index in range(table.width) if contents.is_prose(table, index)]
    if prose and not set(prose) & set(texts):
        return ()
    if role in ("id", "weight") and positions[0] in prose:
        return ()
    return tuple(map(int, positions))


def _with_names(table: Table, columns: Sequence[int], keys: frozenset[str]) -> list[int]:
    return [index for index in columns if table.names and name_key(str(table.key(index))) in keys]


def _find_texts(table: Table, found: Found, in_use: Sequence[int], pairs: bool | None) -> None:
    free = _unassigned(in_use, found)
    if "text" not in found and "text_b" not in found and pairs is not False:
        for first, second in names.PAIRS:
            a, b = _with_names(table, free, frozenset([first])), _with_names(table, free, frozenset([second]))
            if a and b:
                found |= {"text": (a[0],), "text_b": (b[0],)}
                return

    not_text = _with_names(table, free, names.ID | names.LABEL[0])
    plausible = _plausible(table, [index for index in free if index not in not_text and table.column(index)])
    prose = [index for index in plausible if contents.is_prose(table, index)]
    if pairs:
        needed = [role for role in ("text", "text_b") if role not in found]
        if needed and len(prose) != len(needed):
            raise UserError(
                f"{table.source}: the task takes pairs of texts. Set --text_column and --text_b_column to two of "
                f"{_described(table, in_use)}."
            )
        found |= {role: (index,) for role, index in zip(needed, prose, strict=False)}
    elif "text" not in found:
        found["text"] = (_single_text(table, [index for index in free if index not in not_text], plausible, prose),)


def _single_text(table: Table, free: Sequence[int], plausible: Sequence[int], prose: Sequence[int]) -> int:
    wordy = [index for index in plausible if contents.mean_words(table, index) > 0.5]
    for candidates in (
        _with_names(table, free, names.TEXT[0]),
        _with_names(table, prose or wordy, names.TEXT[1]),
        prose,
        [index for index in wordy if contents.distinct_share(table, index) > 0.6],
        [index for index in wordy if contents.mean_words(table, index) >= 3],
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
        and contents.distinct_share(table, index) == 1
    ]
    return suffixed[0] if len(suffixed) == 1 else None


def _only_one(table: Table, candidates: Sequence[int], role: str, flags: str) -> int:
    if len(candidates) > 1:
        raise UserError(f"{table.source}: the {role} could be in {_described(table, candidates)}. Choose with {flags}.")
    return candidates[0]


def _find_label(table: Table, free: Sequence[int]) -> tuple[int, ...]:
    """One column, or one of 0 and 1 for each label."""
    candidates = _with_names(table, free, names.LABEL[0]) or _with_names(table, free, names.LABEL[1])
    if candidates:
        return (_only_one(table, candidates, "label", "--label_column"),)
    plausible = _plausible(table, [index for index in free if table.column(index)])
    # All rows count, since a sorted file starts with a single class.
    values, rows = contents.count_values(table, free) if len(free) > 1 else ({}, 0)
    candidates = [i for i in plausible if len(plausible) == 1 or contents.is_label_like(table, i, values[i], rows)]
    ticked = [i for i in values if isinstance(table.key(i), str) and contents.is_yes_or_no(values[i], rows)]
    if sum(any(map(yes_or_no, values[index])) for index in ticked) > 1 and set(candidates) <= set(ticked):
        return tuple(ticked)
    if candidates:
        flags = "--label_column"
        if len(ticked) > 1:
            flags += (
                f", or for several labels with --label_columns={typed(','.join(str(table.key(i)) for i in ticked))}"
            )
        elif len(candidates) > 1 and all(contents.is_yes_or_no(values[i], rows) for i in candidates[-2:]):
            flags += ", or with --label_columns if each is one label"
        return (_only_one(table, candidates, "label", flags),)
    raise UserError(
        f"{table.source}: no column looks like labels. Add one, or set --label_column to one of "
        f"{_described(table, range(table.width))}."
    )


def _plausible(table: Table, columns: Sequence[int]) -> list[int]:
    """Without dates and row numbers, and without nearly empty columns if there are others."""
    kept = [i for i in columns if not contents.holds_dates(table, i) and not contents.numbers_the_rows(table, i)]
    return [index for index in kept if not contents.is_stray(table, index)] or kept
