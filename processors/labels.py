"""Matches the labels written in a file with a task's own."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from xltune.processors import limits
from xltune.processors.corpus import Label, Task
from xltune.processors.errors import Notices, UserError, listed, shown
from xltune.processors.numerals import parse_number
from xltune.processors.rows import BadRow

FASTTEXT_PREFIX = re.compile("__label__", re.IGNORECASE)

_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(?:\.0+)?")
_LIST_ITEM = r"""(?:'[^']*'|"[^"]*"|-?\d+(?:\.\d*)?|[Tt]rue|[Ff]alse)"""
_WRITTEN_LIST = re.compile(  # as JSON and NumPy write lists, and as Python writes tuples and sets
    rf"\[\s*(?:{_LIST_ITEM}(?:[,\s]+{_LIST_ITEM})*\s*)?\]"
    rf"|\((?:(?:{_LIST_ITEM}, ?)+{_LIST_ITEM}?)?\)|\{{{_LIST_ITEM}(?:, ?{_LIST_ITEM})*\}}|set\(\)"
)
_YES = re.compile(r"1([.,]0*)?(e[+-]0+)?|t|true|y|yes|x")
_NO = re.compile(r"0([.,]0*)?(e[+-]0+)?|f|false|n|no")


def label_name(value: str) -> str:
    """A label without stray spaces, and a whole number without its ".0"."""
    name = " ".join(unicodedata.normalize("NFC", value).split())
    whole = _WHOLE_NUMBER.fullmatch(name)
    return whole.group(1) if whole else name


@lru_cache(maxsize=4 * limits.LABELS)
def label_key(value: str) -> str:
    """What the spellings of one label have in common."""
    return label_name(unicodedata.normalize("NFKC", value).casefold().replace("\u2212", "-"))


def yes_or_no(value: object) -> bool | None:
    """What an entry of a vector, or a cell in a label's own column, says. None if it is neither."""
    key = label_key(value) if isinstance(value, str) and len(value) < 30 else ""
    return True if _YES.fullmatch(key) else False if _NO.fullmatch(key) else None


def label_list(value: object, separator: str | None) -> tuple[str, ...] | None:
    """The labels in a cell that holds a list of them; None for any other cell."""
    if isinstance(value, tuple | list | set | frozenset):
        parts = [str(part) for part in value]
    elif (
        isinstance(value, str) and value.startswith(("[", "(", "{", "set(")) and _WRITTEN_LIST.fullmatch(value.strip())
    ):
        parts = [item[1:-1] if item[0] in "'\"" else item for item in re.findall(_LIST_ITEM, value)]
    elif isinstance(value, str) and separator:
        parts = unbracketed(value).split(separator)
    else:
        return None
    return tuple(part for part in parts if part.strip())


def unbracketed(value: str) -> str:
    """Spark and Java write a list as [a, b], without quotes."""
    inner = re.fullmatch(r"\[([^\[\]]*)\]", value.strip())
    return inner.group(1) if inner else value


def given_labels(labels: Sequence[object], source: str) -> tuple[str, ...]:
    """Labels that the user listed, in the user's order."""
    names = tuple(str(label).strip() for label in labels)
    if len(names) > limits.LABELS:
        raise UserError(f"{source} lists {len(names):,} labels, over the limit of {limits.LABELS:,}. Merge some.")
    if "" in names or len(set(names)) < len(names):
        raise UserError(f"{source} has an empty or repeated label: {listed(names)}. List each label once.")
    return names


@dataclass
class LabelReader:
    """Turns the label cells of one file into `Example.label`, or raises BadRow."""

    task: Task
    source: str
    notices: Notices
    separator: str | None = None
    decimal_mark: str | None = None
    remedy: str = "Correct it."  # for a label that the task does not have
    keeps_unseen: bool = False  # such a label is given as it is written, unless rows have several labels

    def __post_init__(self) -> None:
        self._rules = self.task.rules
        self._by_key = {label_key(name): name for name in self.task.labels}
        self._by_spelling = {name: name for name in self.task.labels}
        self._order = {name: position for position, name in enumerate(self.task.labels)}

    def __call__(self, value: object) -> Label:
        if self._rules.several_labels:
            if value is None:
                raise BadRow("the labels are missing. Give an empty list if none applies.")
            parts = label_list(value, self.separator)
            names = {self._name(part) for part in ((str(value),) if parts is None else parts) if part.strip()}
            return tuple(sorted(names, key=self._order.__getitem__))
        if isinstance(value, str) and value in self._by_spelling:
            return self._by_spelling[value]

        parts = label_list(value, None)
        if parts is not None and len(parts) > 1:
            raise BadRow(f"{shown(value)} holds several labels, but the task takes one. Keep one.")
        text = "".join(parts) if parts is not None else "" if value is None else str(value)
        if not text.strip():
            raise BadRow("the label is missing. Fill it in.")
        return self._name(text) if self._rules.has_labels else parse_number(text, "score", self.decimal_mark)

    def _name(self, value: str) -> str:
        if value in self._by_spelling:
            return self._by_spelling[value]
        name = self._by_key.get(label_key(value)) if len(value) <= limits.LABEL_CHARS else None
        if name is None and self.keeps_unseen and not self._rules.several_labels and len(value) <= limits.LABEL_CHARS:
            name = self._by_key[label_key(value)] = label_name(value)
        if name is None:
            raise BadRow(f"the label {shown(value)} is not one of {listed(self.task.labels)}. {self.remedy}")
        if len(self._by_spelling) < 4 * limits.LABELS:
            self._by_spelling[value] = name
            if value.strip() != name:
                self.notices.warn(f"{self.source}: the label {shown(value)} is merged with {shown(name)}.")
        return name
