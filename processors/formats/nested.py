"""Finds the records in a JSON or YAML document: its likeliest list, at any depth.

Lists of one form that stand side by side are classes, named by their keys. A record that lists texts, and has none of
its own, stands for one record for each of them.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from xltune.processors.errors import Notices, listed, shown
from xltune.processors.formats.cells import Sheet, Values, first_few, is_shallow, word_count
from xltune.processors.formats.column_names import ID, LABEL, TEXT, Hints, name_key, name_keys
from xltune.processors.formats.records import check_expansion, flattened, records_sheet

_SPLITS = {
    "train": ("train", "training"),
    "dev": ("dev", "val", "valid", "validation", "eval", "test", "holdout"),
    "test": ("test", "holdout"),
}
_EXAMPLES = name_keys("examples patterns utterances texts samples training_phrases")
_REPLIES = name_keys("responses replies answers")
_WRAPPED = ("data", "rows", "records", "examples", "results")  # where a wrapper usually has its records
_RASA_ENTITY = re.compile(r"\[([^\[\]]+)\](\([^()]*\)|\{[^{}]*\})")


class _List(NamedTuple):
    path: tuple[str, ...]
    records: list[Any]
    passed_over: tuple[str, ...] = ()  # the keys of other lists

    @property
    def form(self) -> set[str]:
        first = self.records[0]
        return {name_key(str(key)) for key in first} if isinstance(first, dict) else {type(first).__name__}


def sheet_of_values(
    source: str, values: Callable[[], Values], hints: Hints, notices: Notices, *, are_items: bool
) -> Sheet:
    """`values` are all that a file holds. Unless they are the items of a list, a lone one may hold the records."""
    start = [] if are_items else [*islice(values(), 2)]
    document: Any = start[0][1] if len(start) == 1 else None
    found = _likeliest_list(document, (), hints) if isinstance(document, dict) and is_shallow(document) else None
    if found and not _is_one_record(document, found, hints):
        if found.passed_over:
            notices.warn(f"{source}: reading {shown('.'.join(found.path))}, but not {listed(found.passed_over)}.")
        values = [(f"record {number}", one) for number, one in enumerate(found.records, 1)].__iter__
    sample = (one for _, one in values() if isinstance(one, dict) and is_shallow(one))
    key = _key_of_examples([*first_few(sample)], hints)
    return records_sheet(source, (lambda: _ungrouped(values(), key, source, hints)) if key else values)


def _likeliest_list(node: Any, path: tuple[str, ...], hints: Hints) -> _List | None:
    if not (node and isinstance(node, dict)):
        return _List(path, node) if node and isinstance(node, list) else None
    if records := _written_as_table(node, hints):
        return _List(path, records)
    lists = {str(key): one for key, value in node.items() if (one := _likeliest_list(value, (*path, str(key)), hints))}
    if not lists:
        return None
    keys = {name_key(key): key for key in lists}
    splits = _SPLITS.get(hints.split, ()) if len(keys.keys() & {*_SPLITS["train"], *_SPLITS["dev"]}) > 1 else ()
    named = [keys[name] for name in (*splits, *sorted(hints.texts | _EXAMPLES)) if name in keys]

    def likelihood(one: _List) -> tuple[int, ...]:
        has_records = isinstance(one.records[0], dict | list)
        return bool(one.form & _EXAMPLES), bool(one.form & hints.texts.union(*TEXT)), has_records, len(one.records)

    best = lists[named[0]] if named else max(lists.values(), key=likelihood)
    form = best.form
    alike = {key: one for key, one in lists.items() if len(one.form & form) > len(one.form | form) / 2}
    if named or len(alike) < 2:
        others = [key for key, one in lists.items() if one is not best and name_key(key) not in _REPLIES]
        return best._replace(passed_over=(*best.passed_over, *others))
    records = [_with_key(record, key) for key, one in alike.items() for record in one.records]
    return _List(path, records, tuple(key for key in lists if key not in alike))


def _with_key(record: Any, key: str) -> Any:
    """A record may have a label of its own, under any name, so only a bare text is given the key as its label."""
    if isinstance(record, dict):
        return {"group": key} | record
    return [*record, key] if isinstance(record, list) else {"text": record, "label": key}


def _written_as_table(node: dict, hints: Hints) -> list[Any]:
    """The records of an object in one of the forms that pandas writes: by column, by id, or with the names apart."""
    parts = list(node.values())
    if isinstance(node.get("columns"), list) and isinstance(node.get("data"), list):
        names = [str(name) for name in node["columns"]]
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in node["data"]]
    if all(isinstance(part, dict) for part in parts):
        has_rows = all(str(key).isdigit() and (len(parts) > 1 or not _items(one)) for key, one in parts[0].items())
        if parts[0] and has_rows:
            return [{name: column[key] for name, column in node.items() if key in column} for key in parts[0]]
        are_records = all(str(key).isdigit() for key in node) or sum(_has_text(one, hints) for one in parts) > 1
        return [{"id": key, **part} for key, part in node.items()] if are_records else []
    if not all(isinstance(part, list) for part in parts) or len({*map(len, parts)}) > 1:
        return []
    # Lists of one length may also be splits, or the texts of each class.
    is_named = any(name_key(str(key)) in hints.texts | TEXT[0] | LABEL[0] | ID for key in node)
    has_labels = any(_are_labels(part) for part in parts) or hints.count_names(node) == len(node) > 1
    return [dict(zip(node, row, strict=True)) for row in zip(*parts, strict=True)] if is_named or has_labels else []


def _are_labels(items: list) -> bool:
    """Numbers, or a few words that repeat."""
    words = [item for item in items if isinstance(item, str) and word_count(item) <= 3]
    return any(isinstance(item, int | float) for item in items) or len(words) - len(set(words)) > 0.3 * len(items)


def _has_text(record: dict, hints: Hints) -> bool:
    """A class may have a description, which is not the text to classify."""
    values = {name_key(key): one for key, one in flattened(record).items() if not _items(one)}
    texts = {key: one for key, one in values.items() if isinstance(one, str)}
    has_prose = any(key != "description" and (key in TEXT[1] or word_count(text) > 3) for key, text in texts.items())
    lists_examples = any(name_key(str(key)) in _EXAMPLES and _items(value) for key, value in record.items())
    return bool(values.keys() & (hints.texts | TEXT[0])) or (has_prose and not lists_examples)


def _is_one_record(document: dict, found: _List, hints: Hints) -> bool:
    """A wrapper may have a message too, and a file with labels needs more than one record. A chat is one."""
    own = {name_key(key): value for key, value in flattened(document).items()}
    keys = {key for key, value in own.items() if isinstance(value, str) or (value is None and key in hints.texts)}
    is_wrapper = hints.labelled or any(isinstance(document.get(key), list) for key in _WRAPPED)
    has_text = keys & TEXT[1] - {"description"} or (found.form == {"str"} and _has_text(document, hints))
    return bool(keys & (hints.texts | TEXT[0]) or "role" in found.form or (has_text and not is_wrapper))


def _items(value: Any) -> list[Any]:
    """Rasa writes its examples as one text, with a dash before each, and marks entities in them."""
    lines = value.strip().splitlines() if isinstance(value, str) and value.startswith("- ") and "\n" in value else []
    texts = [_RASA_ENTITY.sub(r"\1", line.strip().removeprefix("- ")) for line in lines if line.strip()]
    return value if isinstance(value, list) else texts


def _key_of_examples(records: Sequence[dict], hints: Hints) -> str | None:
    """The key under which most of the records list the texts of one class, if they do."""
    groups = [record for record in records if not _has_text(record, hints)]
    lists = [(str(key), items) for one in groups for key, value in one.items() if (items := _items(value))]
    if len(groups) <= len(records) / 2 or any("." in name for name in hints.texts):  # a path says where the text is
        return None
    for names in (hints.texts, _EXAMPLES):
        if key := next((key for key, _ in lists if name_key(key) in names), None):
            return key
    labels = [str(value) for one in groups for key, value in one.items() if name_key(str(key)) in LABEL[0] | LABEL[1]]
    texts: Counter[str] = Counter()
    for key, items in lists:
        if not (hints.is_name(key) or name_key(key) in _REPLIES):
            texts.update(key for item in items if isinstance(item, str) and word_count(item) > 1)
    return texts.most_common(1)[0][0] if texts.total() > len(groups) and len(set(labels)) == len(labels) else None


def _ungrouped(values: Values, key: str, source: str, hints: Hints) -> Values:
    name = key if name_key(key) in hints.texts else "text"
    for place, group in values:
        if not (isinstance(group, dict) and is_shallow(group)):
            yield place, group
            continue
        shared = {own: one for own, one in group.items() if own != key and (hints.is_name(own) or not _items(one))}
        items = _items(group.get(key)) or [group.get(key)] * bool(group.get(key))
        check_expansion(source, len(str(shared)) * len(items), len(str(items)))
        for item in items:
            yield place, shared | (item if isinstance(item, dict) else {name: item})
