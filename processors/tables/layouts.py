"""The exports of labelling tools. Each is a row of data that says where its text and its label are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from xltune.processors.formats.column_names import LABEL, TEXT, name_key
from xltune.processors.labels import label_key
from xltune.processors.tables.header import Table


@dataclass(frozen=True, kw_only=True)
class Layout:
    """`text` and `label` are columns or paths. The first that has a value counts, unless a flag names another."""

    name: str
    columns: tuple[str, ...]  # patterns, each of which one of the file's columns matches
    text: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    needs_label: bool = False  # no other column is taken for the label
    bookkeeping: str = ""  # a pattern for the tool's own columns, which are neither text nor label
    verdict: str = ""  # a column that says whether the row's label was accepted


ACCEPTED = "accept"
_VERDICTS = {ACCEPTED, "reject", "ignore"}
_LABEL_NAMES = tuple(sorted(LABEL[0]))


def _label_studio(key: str) -> Layout:
    chosen = (f"{key}.was_cancelled!=true.result.value.{field}" for field in ("choices", "rating"))
    return Layout(
        name="a Label Studio export",
        columns=(key, r"data\..+"),
        text=("data.text",),
        label=(*_LABEL_NAMES, *chosen),
        needs_label=True,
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


def recognise(table: Table) -> Layout | None:
    """The first layout that the table has. One with a text and a label under familiar names needs no paths."""
    keys = set(map(name_key, table.names or ()))
    is_plain = all(any(keys & tier for tier in role) for role in (TEXT, LABEL))
    return next((layout for layout in LAYOUTS if _fits(table, layout) and not (is_plain and layout.text)), None)


def _fits(table: Table, layout: Layout) -> bool:
    names = table.names or ()
    if not all(any(re.fullmatch(pattern, name, re.IGNORECASE) for name in names) for pattern in layout.columns):
        return False
    if layout.verdict:
        answers = [label_key(str(cell)[:20]) for cell in table.column(table.called(layout.verdict)[0])]
        return sum(answer in _VERDICTS for answer in answers) > 0.8 * len(answers)
    # One column's name alone says little, so its content must have the layout's form too.
    return len(layout.columns) > 1 or bool(first_filled(table.with_paths(layout.text), layout.text))


def first_filled(table: Table, names: Sequence[str]) -> tuple[int, ...]:
    """The first of these columns that has a value, if any has."""
    return next(((index,) for name in names for index in table.called(name) if table.column(index)), ())


def is_bookkeeping(table: Table, layout: Layout | None, index: int) -> bool:
    return bool(layout and re.fullmatch(layout.bookkeeping, str(table.key(index))))


def verdict_column(table: Table, layout: Layout | None, label: tuple[int, ...]) -> tuple[int, ...]:
    """The column that accepts or rejects the chosen labels. There is none if it is the label itself."""
    if not (layout and layout.verdict and label):
        return ()
    judged = [index for name in layout.label for index in table.called(name)]
    return first_filled(table, [layout.verdict]) if label[0] in judged else ()
