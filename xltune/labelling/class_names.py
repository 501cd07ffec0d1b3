"""The classes that `--labels` or `--labels_file` gives, each with its description."""

import re
from collections.abc import Mapping
from typing import Any

from xltune import console
from xltune.predictor.reading import tidied
from xltune.processors import TableOptions, UserError, files, open_tables
from xltune.processors.errors import listed
from xltune.processors.labels import given_labels, label_key

Classes = Mapping[str, str]  # each name with its description, which may be empty
_WORD_BREAK = re.compile(r"[_/\\|.:-]+|(?<=[a-z])(?=[A-Z][a-z])")


def read_classes(labels: tuple[str, ...] | None, labels_file: Any) -> dict[str, str]:
    """Empty if neither flag is given."""
    source, rows = ("--labels", [(name, "") for name in labels or ()]) if labels_file is None else _rows(labels_file)
    names = given_labels([name for name, _ in rows], source)
    keys = [*map(label_key, names)]
    if len(set(keys)) < len(keys):
        twins = [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]
        raise UserError(f"{source} has labels that differ only in case or spacing: {listed(twins)}. Keep one of each.")
    return dict(zip(names, (description for _, description in rows), strict=True))


def in_words(name: str, description: str) -> list[str]:
    """The texts that stand for a class: "card_arrival" as "card arrival", and its description."""
    words = " ".join(_WORD_BREAK.sub(" ", name).lower().split()) or name
    if not description:
        return [words]
    return [words, f"{words}: {description}", description] if has_meaning(name) else [description]


def has_meaning(name: str) -> bool:
    """Not a code, such as "3" or "B"."""
    return bool(re.search(r"[a-zA-Z]{2}|[^\W\d_a-zA-Z]", name))


def _rows(table: Any) -> tuple[str, list[tuple[str, str]]]:
    source = f"--labels_file={table}" if isinstance(table, str) else "labels_file"
    if isinstance(table, str) and not files.exists(table):
        raise UserError(f"{source} does not exist. Check the path.")
    remedy = 'It needs a header with a column "label", and may have a column "description".'
    try:
        with console.quiet():
            examples = [*open_tables({"unlabeled": table}, TableOptions(text_column="label")).split("unlabeled")()]
    except UserError as error:
        reason = str(error).replace("--text_column=label", '"label"').replace("--unlabeled_file", "--labels_file")
        raise UserError(f"{source} cannot be read. {remedy} The reason: {reason}") from None
    cells = [{name.strip().lower(): cell for name, cell in one.row.cells.items()} for one in examples]
    if "label" not in cells[0]:
        raise UserError(f"{source} has no such header. {remedy}")
    descriptions = (" ".join(tidied(row.get("description", "")).split()) for row in cells)
    return source, list(zip((one.text_a for one in examples), descriptions, strict=True))
