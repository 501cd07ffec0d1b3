"""The exports of labelling tools. Each is a row of data that says where its text and its label are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from processors.formats.names import LABEL, TEXT
from processors.labels import label_key
from processors.tables.header import Table


@dataclass(frozen=True, kw_only=True)
class Layout:
    """`text` and `label` are columns or paths. The first that has a value counts, unless a flag names another."""

    name: str
    marks: tuple[str, ...]  # columns or paths that all have values in such a file
    text: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    bookkeeping: str = ""  # a pattern for the tool's own columns, which are neither text nor label
    verdict: str = ""  # a column that says whether the row's label was accepted


ACCEPTED = "accept"
_VERDICTS = {ACCEPTED, "reject", "ignore"}


def _label_studio(key: str) -> Layout:
    return Layout(
        name="a Label Studio export",
        marks=(f"{key}.result.from_name",),
        text=("data.text",),
        label=tuple(f"{key}.was_cancelled!=true.result.value.{field}" for field in ("choices", "rating")),
        bookkeeping=r"(?!data\.).*",
    )


def _chat(key: str, role: str, user: str, assistant: str, content: str) -> Layout:
    """The content may be a list of parts, and the reply may be JSON. Plain columns beside the messages come first."""
    question, reply = f"{key}.{role}={user}.-1.{content}", f"{key}.-1.{role}={assistant}.{content}"
    return Layout(
        name="chat messages",
        marks=(question,),
        text=(*sorted(TEXT[0]), f"{question}.type=text.text", question),
        label=(*sorted(LABEL[0]), f"{reply}.type=text.text", f"{reply}.label", reply),
    )


LAYOUTS = (
    _label_studio("annotations"),
    _label_studio("completions"),
    Layout(
        name="a flat Label Studio export",
        marks=("annotation_id", "annotator"),
        bookkeeping="annotation_id|annotator|created_at|updated_at|lead_time|agreement|history",
    ),
    Layout(
        name="a Prodigy export",
        marks=("answer", "text"),
        text=("text",),
        label=("accept", "label", "answer"),
        verdict="answer",
    ),
    Layout(name="spaCy's categories", marks=("cats.*", "text"), text=("text",), label=(*sorted(LABEL[0]), "cats")),
    _chat("messages", "role", "user", "assistant", "content"),
    _chat("conversations", "from", "human", "gpt", "value"),
)


def recognise(table: Table) -> Layout | None:
    """The first layout whose marks the table has."""
    for layout in LAYOUTS:
        marked = table.with_paths(layout.marks)
        if all(first_filled(marked, [mark]) for mark in layout.marks) and (
            not layout.verdict
            or {label_key(str(cell)) for cell in table.column(table.called(layout.verdict)[0])} <= _VERDICTS
        ):
            return layout
    return None


def first_filled(table: Table, names: Sequence[str]) -> tuple[int, ...]:
    """The first of these columns that has a value, if any has."""
    return next(((index,) for name in names for index in table.called(name) if table.column(index)), ())


def is_bookkeeping(table: Table, layout: Layout | None, index: int) -> bool:
    return bool(layout and re.fullmatch(layout.bookkeeping, str(table.key(index))))


def verdict_column(table: Table, layout: Layout | None, label: tuple[int, ...]) -> tuple[int, ...]:
    """The column that accepts or rejects the chosen labels. There is none if it is the label itself."""
    if not (layout and layout.verdict and label):
        return ()
    judged = [index for name in layout.label if name != layout.verdict for index in table.called(name)]
    return first_filled(table, [layout.verdict]) if label[0] in judged else ()
