"""YAML, through PyYAML's safe loader. Values stay texts, so that the label `no` is not False, nor is 1.10 1.1."""

from collections.abc import Iterable
from typing import Any

import yaml

from xltune.processors import limits
from xltune.processors.errors import Notices, UserError
from xltune.processors.formats.cells import Sheet, too_deep
from xltune.processors.formats.column_names import Hints
from xltune.processors.formats.nested import sheet_of_values
from xltune.processors.formats.text import TextFile


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


def read_yaml(file: TextFile, hints: Hints, notices: Notices) -> Sheet:
    with file.open() as text:
        content = text.read(limits.ROW_CHARS + 1)
    if len(content) > limits.ROW_CHARS:
        raise UserError(f"{file.path} is over the limit of {limits.ROW_CHARS:,} characters. Save it as JSON Lines.")
    try:
        _check_size(yaml.parse(content, _Loader), file.path)
        documents = [one for one in yaml.load_all(content, _Loader) if one is not None]
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:  # the others: bad tags
        raise UserError(f"{file.path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None
    are_items = len(documents) == 1 and isinstance(documents[0], list)
    values = [(f"record {number}", one) for number, one in enumerate(documents[0] if are_items else documents, 1)]
    return sheet_of_values(file.path, values.__iter__, hints, notices, are_items=are_items)


def _check_size(events: Iterable[Any], path: str) -> None:
    """Before anything is built, since a few aliases of aliases can stand for billions of values."""
    total, sizes, unclosed = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, total))
            sizes[event.anchor], total = limits.YAML_VALUES, total + 1  # until it ends, an alias of it is endless
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 64
        if isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
        if len(unclosed) > limits.JSON_DEPTH:
            raise UserError(f"{path}, line {event.start_mark.line + 1}: {too_deep()}")
        if total > limits.YAML_VALUES:
            raise UserError(f"{path} expands past the limit of {limits.YAML_VALUES:,} values. Save it as JSON Lines.")
