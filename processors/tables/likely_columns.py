"""Gives every role its columns. One that nobody named is taken only if no other is as likely."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from xltune.processors.errors import Notices, Question, UserError, flag_value
from xltune.processors.formats import column_names as names
from xltune.processors.formats.column_names import LABELLED, name_key
from xltune.processors.labels import label_key, yes_or_no
from xltune.processors.numerals import is_number
from xltune.processors.tables.columns import ROLES, Columns, Found, NamedColumns, flagged, unassigned, with_names
from xltune.processors.tables.layouts import Layout, filled_among
from xltune.processors.tables.table import Contents, Table

_ASKED_IN = {"train": ("features", "group", "time"), "dev": ("features", "group"), "test": ("features",)}
_UNLABELLED = "Text without labels goes in --unlabeled_file or --predict_file."
_ID_NAME = re.compile(r"(?!(?i:label|class|categor|target)).*([\s_-](id|Id|ID)|[a-z](Id|ID))")
_OF_A_MODEL = re.compile("predict|guess|suggest", re.IGNORECASE)


def choose_columns(named: NamedColumns, layout: Layout, split: str, pairs: bool | None, notices: Notices) -> Columns:
    """Flags first, then the training file's columns, then a known layout, then familiar names, then the content."""
    table, labelled = named.table, split in LABELLED
    others = {role: indexes for role in _ASKED_IN.get(split, ()) if (indexes := named.asked(role))}
    in_use = [index for index in range(table.width) if table.contents[index].filled or table.key(index) != index]
    has_one_column = len(in_use) < 2 and not table.paths
    if labelled and has_one_column:
        problem = f"{table.source} has only one column ({table.described(in_use)}), but a text and a label are needed."
        raise Question(problem, {"--separator=space if lines start with labels": {"separator": " "}}, _UNLABELLED)
    if table.sheet.layout == "folder" and not pairs:
        return Columns(text=(1,), label=(2,) if labelled else (), id=(0,))
    if has_one_column and not pairs:
        named.check_texts(columns := Columns(text=(in_use[0] if in_use else 0,)))
        return columns

    unread = (*(() if labelled else ("label", "weight")), *(["text_b"] if pairs is False else ()))
    found = named.of_roles([role for role in ROLES if role not in unread])
    taught = with_names(table, in_use, names.TEXT[0])[:1] if "text" not in found else []
    taught += with_names(table, in_use, names.LABEL[0])[:1] if "label" not in found else []
    taught += [index for role in ("text", "text_b", "label", "further") for index in found.get(role, ())]
    for role, indexes in others.items():
        if shared := [index for index in indexes if index in taught]:
            flag = flagged(named.options, role)[0]
            raise UserError(f"{table.source}: {table.named(shared)} is a text or a label. Leave it out of {flag}.")
    found |= others
    if table.sheet.layout == "label_first" and not found:
        found = {"text": (1,)}
    if not pairs and "text" not in found and (text := unassigned(filled_among(table, layout.text), found)):
        found["text"] = (text[0],)
    own = [index for index in in_use if not re.fullmatch(layout.bookkeeping, str(table.key(index)))]
    if labelled and "label" not in found and (answers := unassigned(layout.labels(table), found)):
        found["label"] = _only_one(table, answers, "label")
    _find_texts(named, found, own, pairs, notices)
    if "id" not in found:
        found["id"] = _obvious_id(table, unassigned(in_use, found))
    if labelled and "label" not in found:
        found["label"] = _find_label(table, unassigned(own, found), layout)
    columns = Columns(**found, verdict=layout.verdict_on(table, found.get("label", ())))
    named.check_texts(columns)
    return columns


def _answers(table: Table, candidates: Sequence[int], role: str) -> dict[str, dict[str, Any]]:
    keys = [table.names[i] for i in candidates[:8] if table.names and i < table.width and not table.is_nameless(i)]
    keys += [str(table.key(index)) for index in candidates[:8]]  # a name that several columns share stands for them all
    return {flag_value(f"{role}_column", key): {f"{role}_column": key} for key in keys}


def _only_one(table: Table, candidates: Sequence[int], role: str) -> tuple[int]:
    if len(candidates) > 1:
        problem = f"{table.source}: the {role} could be in {table.described(candidates)}."
        pairs = "For a pair of texts, add --text_b_column." if role == "text" else ""
        raise Question(problem, _answers(table, candidates, role), pairs)
    return (candidates[0],)


def _plausible(table: Table, columns: Sequence[int]) -> list[int]:
    """Without empty columns, dates and row numbers, and without nearly empty columns if there are others."""
    filled = {index: table.contents[index] for index in columns if table.contents[index].filled}
    kept = [i for i, one in filled.items() if not (one.holds_dates or (table.is_nameless(i) and one.counts_rows))]
    return [index for index in kept if not table.is_stray(index)] or kept


def _find_texts(named: NamedColumns, found: Found, own: Sequence[int], pairs: bool | None, notices: Notices) -> None:
    table = named.table
    free = unassigned(own, found | {"": (*with_names(table, own, names.ID | names.LABEL[0]),)})
    if "text" not in found and "text_b" not in found and pairs is not False:
        for first, second in names.PAIRS:
            if (a := with_names(table, free, [first])) and (b := with_names(table, free, [second])):
                found |= {"text": (a[0],), "text_b": (b[0],)}
                return
    prose = [index for index in _plausible(table, free) if table.contents[index].is_prose]
    if pairs:
        needed = [role for role in ("text", "text_b") if role not in found]
        if needed and len(prose) != len(needed):
            problem = f"{table.source}: the task takes pairs of texts."
            raise UserError(f"{problem} Set --text_column and --text_b_column to two of {table.described(own)}.")
        found |= {role: (index,) for role, index in zip(needed, prose, strict=False)}
    elif "text" not in found:
        titles = [index for index in free if name_key(str(table.key(index))).endswith(names.TITLE)]
        bodies = [index for index in prose if index not in titles]
        bodies = with_names(table, bodies, names.TEXT[0]) or with_names(table, bodies, names.TEXT[1]) or bodies
        both = (*(index for index in titles if index in prose), *bodies)
        keys = ",".join(str(table.key(index)) for index in both)
        have_title = len(bodies) == 1 and len(both) == 2 and keys.count(",") == 1 and "text_b" not in found
        found["text"] = both if have_title and named.options.joins_title else _single_text(table, free)
        if titles and not named.remembered and titles[0] not in found["text"]:
            flag = flag_value("text_column", ",".join(str(table.key(index)) for index in (titles[0], *found["text"])))
            notices.info(f"{table.source}: {table.named(titles[:1])} is not read. To use it too, give {flag}.")


def _single_text(table: Table, free: Sequence[int]) -> tuple[int]:
    wordy = [index for index in _plausible(table, free) if table.contents[index].words > 0.5]
    prose = [index for index in wordy if table.contents[index].is_prose]
    varied = [index for index in wordy if table.contents[index].distinct_share > 0.6]
    familiar = with_names(table, free, names.TEXT[0]) or with_names(table, prose or wordy, names.TEXT[1])
    if candidates := familiar or prose or varied or [i for i in wordy if table.contents[i].words >= 3] or wordy:
        return _only_one(table, candidates, "text")
    problem = f"{table.source}: no column looks like text: {table.described(range(table.width))}."
    raise Question(problem, _answers(table, free, "text"), "Check that it is the right file.")


def _obvious_id(table: Table, free: Sequence[int]) -> tuple[int, ...]:
    suffixed = [i for i in free if _ID_NAME.fullmatch(str(table.key(i))) and table.contents[i].distinct_share == 1]
    exact = with_names(table, free, ["id"]) or with_names(table, free, names.ID)
    return tuple(exact[:1] or (suffixed if len(suffixed) == 1 else ()))


def _find_label(table: Table, free: Sequence[int], layout: Layout) -> tuple[int, ...]:
    """One column, or one of 0 and 1 for each label."""
    if layout.answers:
        problem = f"{table.source} looks like {layout.name}, but has no choices that a person made."
        raise UserError(f"{problem} If the label is elsewhere, name its column or path with --label_column.")
    plausible = _plausible(table, free)
    candidates = [index for index in plausible if len(plausible) == 1 or _is_label_like(table.contents[index])]
    if familiar := with_names(table, free, names.LABEL[0]) or with_names(table, free, names.LABEL[1]):
        rivals = [i for i in candidates if i not in familiar and _is_rival(table, familiar[0], i, layout)]
        return _only_one(table, [*familiar, *rivals], "label")

    ticked = [index for index in free if table.key(index) != index and _is_ticked(table.contents[index], table)]
    if sum(any(map(yes_or_no, table.contents[i].values)) for i in ticked) > 1 and set(candidates) <= set(ticked):
        return tuple(ticked)
    if len(candidates) == 1:
        return (candidates[0],)
    answers = _answers(table, candidates or plausible, "label")
    if len(keys := tuple(str(table.key(index)) for index in ticked)) > 1:
        answers[f"{flag_value('label_columns', ','.join(keys))} if each is one label"] = {"label_columns": keys}
    problem = "the label could be in" if candidates else "no column looks like labels, among"
    problem = f"{table.source}: {problem} {table.described(candidates or range(table.width))}."
    raise Question(problem, answers, "" if candidates else _UNLABELLED)


def _is_label_like(contents: Contents) -> bool:
    """Whether a column holds repeated values or scores."""
    has_scores = contents.mean(is_number) > 0.8 and contents.mean(lambda cell: bool(re.search(r"[.,]\d*[1-9]", cell)))
    return len(contents.values) > 1 and (contents.distinct_share < 0.8 or bool(has_scores))


def _is_ticked(contents: Contents, table: Table) -> bool:
    """Whether a column could stand for one label: it holds 0 and 1, but for a slip, and not every row has the 1."""
    answers = Counter(map(yes_or_no, contents.values.elements()))
    return answers[None] < 0.05 * answers.total() and answers[True] < table.row_count


def _is_rival(table: Table, label: int, other: int, layout: Layout) -> bool:
    """Whether a column could be the label in place of the one that is called so, as a correction of it would be.

    Numbers and yes or no are the same in many columns that have nothing to do with each other.
    """
    if layout.bookkeeping:  # a tool keeps imported columns beside what people chose, so a name proves nothing
        return True
    own, its = ({label_key(str(cell)[:200]) for cell in table.contents[index].values} for index in (label, other))
    shared = [key for key in own & its if not is_number(key) and yes_or_no(key) is None]
    if len(shared) <= len(its) / 2 or _OF_A_MODEL.search(str(table.key(other))) or table.key(label) == "gold_label":
        return False
    return any(cells[label] != cells[other] for cells in table.readable_rows() if len(cells) > max(label, other))
