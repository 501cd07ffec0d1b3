"""Which columns hold the text, the label and the rest, as far as the flags or the training file say so."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from xltune.processors.errors import UserError, listed, shown
from xltune.processors.formats.column_names import TEXT, name_key
from xltune.processors.options import TableOptions
from xltune.processors.tables.paths import JsonPath
from xltune.processors.tables.table import Table

ROLES = ("text", "text_b", "label", "id", "weight")
ASKED_ROLES = ("features", "group", "time")  # no column gets one of these unasked
ROLE_NAMES = {"text_b": "second text", "further": "other targets"}  # in messages, where the role's own name will not do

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
        others = [table.key(i) for i in unassigned(range(table.width), self.chosen()) if table.contents[i].is_prose]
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


def unassigned(columns: Iterable[int], found: Found) -> list[int]:
    taken = {index for indexes in found.values() for index in indexes}
    return [index for index in columns if index not in taken]


def with_names(table: Table, columns: Iterable[int], keys: Iterable[str]) -> list[int]:
    names = table.names or ()
    return [index for index in columns if index < len(names) and name_key(names[index]) in keys]


@dataclass(frozen=True)
class NamedColumns:
    """Finds the columns of a table that the flags name, and those that the training file had."""

    table: Table
    options: TableOptions
    remembered: Mapping[str, Any]
    is_first_file: bool  # the later files of one command need not have the columns that the flags name

    def of_roles(self, roles: Sequence[str]) -> Found:
        """Flags come first."""
        found: Found = {}
        for role in roles:
            indexes = self._from_flag(role)
            if len(unassigned(indexes, found)) < len(indexes):
                flag, wanted = flagged(self.options, role)
                raise UserError(f"{self.table.source}: {flag}={wanted} is named by another flag too. Change one.")
            found[role] = indexes
        if "label" in roles:
            label = found["label"]
            found["label"], further = (label, ()) if self.options.label_columns else (label[:1], label[1:])
            found["further"] = further or self._from_training("further")
        for role in (role for role in roles if not found[role]):
            indexes = self._from_training(role)
            found[role] = indexes if len(unassigned(indexes, found)) == len(indexes) else ()
        return {role: indexes for role, indexes in found.items() if indexes}

    def asked(self, role: str) -> tuple[int, ...]:
        """A trained model's features are fixed, and every file must have them. A dev file may lack the group."""
        if not (keys := recorded(self.remembered, role)):
            if role == "features" and self.options.feature_columns and self.remembered:
                raise UserError("The model was trained without --feature_columns. Leave it out, or train a new one.")
            return self._from_flag(role)
        if not (indexes := self._from_training(role)) and role != "group":
            raise self._lacks(role, keys)
        return indexes

    def check_texts(self, columns: Columns) -> None:
        """Refuses a table in which a part of the model's text, or another text, would stand for the whole.

        Plain lines are taken to be whole texts, and so is a lone column with a name such as "text".
        """
        table = self.table
        if table.sheet.layout != "table" and not (table.sheet.layout == "lines" and table.names):
            return
        trained = {role: recorded(self.remembered, role) for role in ("text", "text_b")}
        has_a_part = any(table.called(str(key)) for keys in trained.values() for key in keys)
        has_unused = any(table.contents[index].filled for index in unassigned(range(table.width), columns.chosen()))
        unread = {index for key in recorded(self.remembered, "unread") for index in table.called(key)}
        for role, keys in trained.items():
            lacking, indexes = [key for key in keys if not table.called(str(key))], getattr(columns, role)
            is_by_position = len(indexes) == len(keys) and not self._go_by_name(keys)
            is_whole = not has_unused and (not table.names or with_names(table, indexes[:1], TEXT[0]))
            stands_in = has_a_part or unread & set(indexes) or (len(keys) > 1 and not is_whole)
            if lacking and indexes and stands_in and not is_by_position and not self._from_flag(role):
                raise self._lacks(role, lacking)

    def _lacks(self, role: str, lacking: Sequence[Any]) -> UserError:
        problem = f"{self.table.source} has no column {listed(lacking)}"
        if role in (*ASKED_ROLES, "further"):
            return UserError(f"{problem}, which the training file has. Add it.")
        flag = "--label_columns" if role == "label" else f"--{role}_column"
        return UserError(
            f"{problem}, but the training file's {ROLE_NAMES.get(role, role)} came from "
            f"{listed(recorded(self.remembered, role))}. Add it, or choose with {flag} in a command of its own."
        )

    def _from_flag(self, role: str) -> tuple[int, ...]:
        """A later file that lacks one of them gives none, and is then matched with the training file."""
        flag, wanted = flagged(self.options, role)
        is_list = role not in ("id", "weight", "group", "time") and not self.table.called(wanted)
        parts = [part.strip() for part in (wanted.split(",") if is_list else [wanted]) if part.strip()]
        indexes = tuple(index for part in parts for index in self._one_from_flag(flag, part))
        if len(set(indexes)) < len(indexes):
            raise UserError(f"{self.table.source}: {flag}={wanted} names a column twice. Name each once.")
        return indexes if len(indexes) == len(parts) else ()

    def _one_from_flag(self, flag: str, wanted: str) -> list[int]:
        """Jira writes a column for each of a row's labels, all with one name. That name stands for the list of them."""
        table, matches = self.table, self.table.called(wanted)
        if len(matches) > 1 and flag == "--label_column":
            table.add_paths([f"{wanted}.*"])
            matches = table.called(f"{wanted}.*")
        if len(matches) > 1:
            raise UserError(f"{table.source} has several columns {shown(wanted)}. Set {flag} to one of {matches}.")
        if matches or not self.is_first_file:
            return matches
        if re.fullmatch(r"-?[0-9]{1,9}", wanted) and -table.width <= int(wanted) < table.width:
            return [int(wanted) % table.width]
        note = "" if table.names else " No header was found, so give a number from 0, or set --header."
        if path := JsonPath.parse(wanted, table.names or ()):
            note += f" As a path, it leads to nothing in {shown(table.key(path.columns[0]))}."
        choices = table.described(range(table.width))
        raise UserError(f"{flag}={wanted} is not a column of {table.source}. Choose from {choices}.{note}")

    def _go_by_name(self, keys: Sequence[Any]) -> bool:
        return bool(self.table.names) and all(isinstance(key, str) for key in keys)

    def _from_training(self, role: str) -> tuple[int, ...]:
        table, remembered, keys = self.table, self.remembered, recorded(self.remembered, role)
        if self._go_by_name(keys):
            lacking = [key for key in keys if not table.called(key)]
            if 0 < len(lacking) < len(keys):
                raise self._lacks(role, lacking)
            return () if lacking else tuple(table.called(key)[0] for key in keys)
        positions = recorded(remembered, f"{role}_position") or keys
        if not keys or remembered.get("width") != table.width or max(positions) >= table.width:  # the last is a path
            return ()
        # As many columns need not mean the same ones: "text, label" in training may be "id, text" now.
        texts = recorded(remembered, "text_position") + recorded(remembered, "text_b_position")
        prose = {index for index in range(table.width) if table.contents[index].is_prose}
        has_moved = (prose and not prose & set(texts)) or (role in ("id", "weight") and positions[0] in prose)
        return () if has_moved else tuple(map(int, positions))
