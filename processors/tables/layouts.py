"""The exports of labelling tools. Each is a row of data that says where its text and its label are."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from xltune.processors.formats.column_names import LABEL, TEXT, name_key
from xltune.processors.labels import label_key
from xltune.processors.tables.table import Table

ACCEPTED, REJECTED = "accept", "reject"
_LABEL_NAMES = tuple(sorted(LABEL[0]))


@dataclass(frozen=True, kw_only=True)
class Layout:
    """`text` and `label` are columns or paths. The first that has a value counts, unless a flag names another."""

    name: str = ""
    columns: tuple[str, ...] = ()  # patterns, each of which one of the file's columns matches
    text: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()  # paths to people's labels, from each column that the first pattern matches
    bookkeeping: str = ""  # a pattern for the tool's own columns, which are neither text nor label
    verdict: str = ""  # a column that says whether the row's label was accepted

    def fits(self, table: Table) -> bool:
        if not all(_matching(table, pattern) for pattern in self.columns):
            return False
        if self.verdict:
            verdicts = table.contents[table.called(self.verdict)[0]]
            return verdicts.mean(lambda cell: label_key(cell[:20]) in (ACCEPTED, REJECTED, "ignore")) > 0.8
        # One column's name alone says little, so its content must have the layout's form too.
        return len(self.columns) > 1 or bool(filled_among(table, self.text))

    def labels(self, table: Table) -> list[int]:
        """There are several if people answered several questions."""
        paths = [f"{name}.{path}" for path in self.answers for name in _matching(table, self.columns[0])]
        return filled_among(table, self.label)[:1] or filled_among(table, paths)

    def verdict_on(self, table: Table, label: tuple[int, ...]) -> tuple[int, ...]:
        """The column that accepts or rejects these labels. There is none if it is the label itself."""
        is_judged = self.verdict and label and any(label[0] in table.called(name) for name in self.label)
        return (table.called(self.verdict)[0],) if is_judged else ()


def _label_studio(key: str) -> Layout:
    kinds = ("choices", "taxonomy", "rating", "number")
    return Layout(
        name="a Label Studio export",
        columns=(key, r"data\..+"),
        text=("data.text",),
        label=_LABEL_NAMES,
        answers=tuple(f"was_cancelled!=true.result.value.{kind}" for kind in kinds),
        bookkeeping=r"(?!data\.).*",
    )


def _chat(key: str, role: str, user: str, assistant: str, content: str) -> Layout:
    """The last question is the text, and the reply to it the label, unless a label stands beside the messages."""
    return Layout(
        name="chat messages",
        columns=(key,),
        text=(f"{key}.{role}={user}.-1.{content}",),
        label=(*_LABEL_NAMES, f"{key}.-1.{role}={assistant}.{content}"),
    )


LAYOUTS = (
    _label_studio("annotations"),
    _label_studio("completions"),
    Layout(
        name="a flat Label Studio export",
        columns=("annotation_id", "annotator"),
        bookkeeping="annotation_id|annotator|created_at|updated_at|lead_time|agreement|history",
    ),
    Layout(
        name="an Argilla export",
        columns=(r"responses\..+|suggestions\..+\.value", r"fields\..+"),
        text=("fields.text",),
        answers=("status!=discarded.value",),
        bookkeeping=r"(?!fields\.).*",
    ),
    Layout(
        name="a Prodigy export",
        columns=("answer",),
        label=("accept", *_LABEL_NAMES, *sorted(LABEL[1])),
        verdict="answer",
    ),
    Layout(name="spaCy's categories", columns=("cats", "text"), text=("text",), label=("cats",)),
    _chat("messages", "role", "user", "assistant", "content"),
    _chat("conversation", "role", "user", "assistant", "content"),
    _chat("conversations", "from", "human", "gpt", "value"),
    _chat("contents", "role", "user", "model", "parts.text"),
)


def recognise(table: Table) -> Layout:
    """The first layout that the table has, or none in particular. Familiar names for text and label need no paths."""
    keys = set(map(name_key, table.names or ()))
    is_plain = all(any(keys & tier for tier in role) for role in (TEXT, LABEL))
    return next((layout for layout in LAYOUTS if not (is_plain and layout.text) and layout.fits(table)), Layout())


def _matching(table: Table, pattern: str) -> list[str]:
    return [name for name in table.names or () if re.fullmatch(pattern, name, re.IGNORECASE)]


def filled_among(table: Table, names: Iterable[str]) -> list[int]:
    table.add_paths(names := list(names))
    return [index for name in names for index in table.called(name) if table.contents[index].filled]
