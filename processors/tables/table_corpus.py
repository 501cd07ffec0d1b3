"""Opens the tables of one command as one corpus. The first of them sets the columns and the task for the rest."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xltune.processors.corpus import SPLIT_FLAGS, Corpus, Task
from xltune.processors.errors import Notices, UserError, listed
from xltune.processors.formats.cells import Cell
from xltune.processors.formats.column_names import Hints, name_key
from xltune.processors.formats.detection import read_sheet
from xltune.processors.labels import given_labels, label_key
from xltune.processors.options import TableOptions
from xltune.processors.rows import BadRow, located
from xltune.processors.tables.columns import ROLES, Columns, check_trained_texts, choose_columns, flagged, recorded
from xltune.processors.tables.header import Table, find_table
from xltune.processors.tables.label_cells import LabelCells, label_cells
from xltune.processors.tables.layouts import recognise, verdict_column
from xltune.processors.tables.streaming import data_rows, example_stream, rows_with_text, written_cells
from xltune.processors.tables.task_of_labels import infer_labels

_READING = "reading"  # in a run's `columns`: the version of the rules by which its training file was read
_READING_VERSION = 3
_READS_CLASS_NAMES = 2  # the first version that does


def open_tables(
    sources: Mapping[str, Any],
    options: TableOptions,
    *,
    known: Task | None = None,
    remembered: Mapping[str, Any] | None = None,
) -> Corpus:
    """The corpus in `sources`, which gives a path or a DataFrame for each split.

    `known` is the task of a trained model, and `remembered` the `columns` of the corpus that it was trained on.
    """
    if not sources or not set(sources) <= set(SPLIT_FLAGS):
        raise UserError(f"Give the data with one or more of {', '.join(SPLIT_FLAGS.values())}.")
    if known:
        _check_agrees(known, options)
    notices = Notices()
    task, record = known, dict(remembered or {})
    learnt_class_numbers = _reading_of(record) < _READS_CLASS_NAMES
    label_separator = options.label_separator or str(record.get("label_separator", "")) or None
    remedy = "Correct it: a model's labels are fixed." if known else "Correct it, or list every label with --labels."
    if known and reading_has_changed(record):
        remedy += " If it is the model's own file, an earlier release read it differently: train in a new --output_dir."
    splits: dict[str, Any] = {}
    cells = {}

    for split in (split for split in SPLIT_FLAGS if split in sources):
        labelled, first = split in ("train", "dev"), not splits
        table, columns = _open_table(sources[split], split, options, record, task, notices, is_first_file=first)
        if known and learnt_class_numbers:
            _refuse_renumbered_classes(table, columns, known)
        notices.info(_choice(table, columns))
        _check_has_text(table, columns, split, notices)

        is_regression = not task.rules.has_labels if task else bool(options.is_regression)
        labels = label_cells(
            table,
            columns.label,
            task.labels if task else options.labels or (),
            notices,
            separator=label_separator,
            trained_on=recorded(record, "label"),
            is_regression=is_regression,
        )
        task = task or _infer_task(table, columns, labels, split, options, notices)
        if first and (labelled or not record):
            chosen = {
                "label_separator": label_separator,
                "separator": options.separator or record.get("separator"),
                "encoding": options.encoding,
                _READING: _READING_VERSION,
            }
            record = columns.record(table) | {name: value for name, value in chosen.items() if value}
        splits[split] = example_stream(
            table,
            columns,
            labels,
            task,
            split,
            notices,
            label_separator=label_separator,
            label_remedy=remedy,
            skip_bad_rows=options.skip_bad_rows,
            keeps_unseen_labels=options.unseen_labels and split == "dev",
        )
        cells[split] = written_cells(table, columns, split)
    assert task is not None
    return Corpus(task, splits, record, cells=cells)


def reading_has_changed(record: Mapping[str, Any]) -> bool:
    """Whether a run's `columns` are from a release that read some files differently."""
    return _reading_of(record) < _READING_VERSION


def _reading_of(record: Mapping[str, Any]) -> int:
    return int(record.get(_READING, 1)) if record else _READING_VERSION


def _refuse_renumbered_classes(table: Table, columns: Columns, task: Task) -> None:
    """A model that learnt class numbers would be scored on the wrong classes if their names are other numbers."""
    for index in columns.label:
        names = [*map(label_key, table.sheet.class_names.get(str(table.key(index)), ()))]
        numbers = [*map(str, range(len(names)))]
        if task.labels and names != numbers and set(task.labels) <= set(names) & set(numbers):
            raise UserError(
                f"{table.source}: an earlier release trained this model on the classes' numbers, but they are now read "
                f"by their names, {listed(names)}. Save the numbers as CSV, or train in a new --output_dir."
            )


def _open_table(
    source: Any,
    split: str,
    options: TableOptions,
    record: Mapping[str, Any],
    task: Task | None,
    notices: Notices,
    *,
    is_first_file: bool,
) -> tuple[Table, Columns]:
    labelled = split in ("train", "dev")
    wanted = _wanted_names(options, record)
    hints = _hints(options, wanted, record, task, labelled=labelled)
    sheet = read_sheet(source, SPLIT_FLAGS[split], options, hints, notices)
    table = find_table(sheet, options.header, hints, notices, is_first_file=is_first_file)
    if layout := recognise(table):
        notices.info(f"{table.source} looks like {layout.name}.")
        wanted += [*layout.text, *layout.label]
    table, pairs = table.with_paths(wanted), task.pairs if task else None
    columns = choose_columns(
        table, options, record, layout, labelled=labelled, pairs=pairs, is_first_file=is_first_file
    )
    check_trained_texts(table, columns, options, record, is_first_file=is_first_file)
    if not (record or options.text_column or columns.text_b) and len(columns.text) == 1:
        _mention_unread_title(table, columns, notices)
    return table, replace(columns, verdict=verdict_column(table, layout, columns.label))


def _mention_unread_title(table: Table, columns: Columns, notices: Notices) -> None:
    titles = [*table.called("subject"), *table.called("title")] if table.names else []
    if titles and titles[0] not in (*columns.text, *columns.label, *columns.id):
        both = shlex.quote(f"{table.key(titles[0])},{table.key(columns.text[0])}")
        notices.info(
            f"{table.source}: {table.named(titles[:1])} is not read. To use it too, give --text_column={both}."
        )


def _wanted_names(options: TableOptions, record: Mapping[str, Any], roles: Sequence[str] = ROLES) -> list[str]:
    """The names of columns, and the paths, that the flags or the training file lead one to expect."""
    flags = [flagged(options, role)[1] for role in roles]
    names = [*flags, *",".join(flags).split(","), *(key for role in roles for key in recorded(record, role))]
    return [name.strip() for name in names if isinstance(name, str) and name.strip("-0123456789, ")]


def _check_agrees(known: Task, options: TableOptions) -> None:
    described = known.kind + (f" with the labels {listed(known.labels)}" if known.labels else "")
    clashes = {
        "--labels": options.labels and [*map(label_key, options.labels)] != [*map(label_key, known.labels)],
        "--is_regression": options.is_regression and known.rules.has_labels,
        "--label_separator": options.label_separator and not known.rules.several_labels,
        "--label_columns": options.label_columns and not known.rules.has_labels,
        "--text_b_column": options.text_b_column is not None and not known.pairs,
    }
    for flag, clash in clashes.items():
        if clash:
            raise UserError(
                f"{flag} does not fit the model's task: {described}, on {'pairs' if known.pairs else 'single texts'}. "
                "Leave the flag out, or train in a new --output_dir."
            )


def _hints(
    options: TableOptions, wanted: Sequence[str], record: Mapping[str, Any], task: Task | None, *, labelled: bool
) -> Hints:
    numbered = (str(options.label_column), str(options.text_column)) == ("0", "1")
    return Hints(
        labelled=labelled,
        names=frozenset(map(name_key, [*wanted, *recorded(record, "unread")])),
        texts=frozenset(map(name_key, _wanted_names(options, record, ("text", "text_b")))),
        labels=frozenset(map(label_key, task.labels if task else options.labels or ())),
        label_first=numbered or record.get("layout") == "label_first",
        separator=record.get("separator"),
        encoding=str(record.get("encoding", "")) or None,
    )


def _choice(table: Table, columns: Columns) -> str:
    if table.sheet.layout == "folder":
        return f"{table.source}: one text a file."
    chosen = ", ".join(f"{role} in {table.named(indexes)}" for role, indexes in columns.chosen().items())
    return f"{table.source}: {chosen}{'' if table.names else '; no header'}."


def _check_has_text(table: Table, columns: Columns, split: str, notices: Notices) -> None:
    if any(rows_with_text(table, columns, split, notices)):
        return
    place, first = next(data_rows(table, columns, split, notices), (0, None))
    if isinstance(first, BadRow):
        raise UserError(f"{located(table.source, place)}: {first}")
    if first is None:
        raise UserError(f"{table.source} has no rows of data. Check that it is the right file.")
    message = f"{table.source}: {table.named(columns.text)} has no text. Check --text_column."
    if split != "test":
        raise UserError(message)
    notices.warn(message)


def _infer_task(
    table: Table, columns: Columns, written: LabelCells, split: str, options: TableOptions, notices: Notices
) -> Task:
    pairs = bool(columns.text_b)
    if not columns.label:
        return Task.of_kind("custom", "classification", given_labels(options.labels or (), "--labels"), pairs=pairs)
    if table.sheet.layout == "folder" and options.is_regression is None:
        options = replace(options, is_regression=False)
    options = replace(options, labels=options.labels or written.labels or None)

    where = f"{table.source}, {table.named(columns.label)},"

    def cells() -> Iterator[Cell]:
        """A row without a text, such as a title or a note, makes no class. The stream names a bad row and its place."""
        first_fault, has_label = None, False
        for row in rows_with_text(table, columns, split, notices):
            try:
                yield written.read(row)
                has_label = True
            except BadRow as fault:
                first_fault = first_fault or fault
        if first_fault and not has_label:
            raise UserError(f"{where} cannot be read in any row: {first_fault}")

    kind, labels = infer_labels(cells(), where, options, notices)
    notices.info(f"The task is {kind}" + (f" with {len(labels):,} label(s): {listed(labels)}." if labels else "."))
    return Task.of_kind("custom", kind, labels, pairs=pairs)
