"""Opens the tables of one command as one corpus. The first of them sets the columns and the task for the rest."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from xltune.processors import files
from xltune.processors.corpus import SPLIT_FLAGS, Corpus, Example, Label, Stream, Task
from xltune.processors.errors import Notices, UserError, listed
from xltune.processors.formats.cells import Cell, is_blank
from xltune.processors.formats.column_names import Hints, name_key
from xltune.processors.formats.detection import read_sheet
from xltune.processors.labels import LabelReader, given_labels, label_key
from xltune.processors.numerals import is_number
from xltune.processors.options import TableOptions
from xltune.processors.rows import BadRow, located
from xltune.processors.tables.columns import (
    ASKED_ROLES,
    ROLES,
    Columns,
    check_trained_texts,
    choose_columns,
    flagged,
    recorded,
)
from xltune.processors.tables.header import Table, find_table
from xltune.processors.tables.label_cells import LabelCells, label_cells
from xltune.processors.tables.layouts import recognise, verdict_column
from xltune.processors.tables.streaming import data_rows, example_stream, label_reader, rows_with_text, written_cells
from xltune.processors.tables.task_of_labels import infer_labels
from xltune.processors.tables.typed_columns import typed_columns

_READING = "reading"  # in a run's `columns`: the version of the rules by which its training file was read
_READING_VERSION = 3
_LABELLED = ("train", "dev")
_READS_CLASS_NAMES = 2  # the first version that does


def open_tables(
    sources: Mapping[str, Any],
    options: TableOptions,
    *,
    known: Task | None = None,
    remembered: Mapping[str, Any] | None = None,
) -> Corpus:
    """The corpus in `sources`, which gives a path or a DataFrame for each split, or several for training.

    `known` is the task of a trained model, and `remembered` the `columns` of the corpus that it was trained on.
    """
    if not sources or not set(sources) <= set(SPLIT_FLAGS):
        raise UserError(f"Give the data with one or more of {', '.join(SPLIT_FLAGS.values())}.")
    notices, trained = Notices(), dict(remembered or {})
    if known:
        _check_agrees(known, options, has_further="further" in trained)
    opened, record = _open_files(sources, options, known, trained, notices)
    targets = [_target(opened, 0, options, known, trained.get("label_separator"), record, notices)]
    for number, name in enumerate(recorded(record, "further"), 1):
        stored = trained.get("further_tasks", {}).get(str(name), {})
        task = Task.of_kind(str(name), stored["kind"], tuple(stored["labels"]), pairs=False) if stored else None
        targets.append(_target(opened, number, options, task, stored.get("label_separator"), record, notices))
    record |= {"label_separator": targets[0].separator} if targets[0].separator else {}
    further = {str(name): one for name, one in zip(recorded(record, "further"), targets[1:], strict=True)}
    if further:
        record["further_tasks"] = {name: one.describe() for name, one in further.items()}

    def rows_of(file: _File) -> Callable[[], Iterator[Sequence[Cell]]]:
        return lambda: (row for _, row in data_rows(*file, notices) if not isinstance(row, BadRow))

    described, typed = typed_columns([(*file[:2], rows_of(file)) for file in opened], trained, is_part=options.is_part)
    record |= {"feature_kinds": described} if described else {}
    remedy = "Correct it: a model's labels are fixed." if known else "Correct it, or list every label with --labels."
    if known and reading_has_changed(trained):
        remedy += " If it is the model's own file, an earlier release read it differently: train in a new --output_dir."
    streams: dict[str, list[Stream]] = defaultdict(list)
    for number, file in enumerate(opened):
        has_siblings = sum(other.split == file.split for other in opened) > 1
        streams[file.split].append(
            example_stream(
                *file,
                notices,
                targets=[one.reader(number, file, options, remedy, notices, is_alone=not further) for one in targets],
                typed=typed[number],
                file_number=number,
                id_prefix=f"{files.name_of(file.table.source)}:" if has_siblings else "",
                skip_bad_rows=options.skip_bad_rows,
            )
        )
    labelled = [split for split in streams if split in _LABELLED]
    return Corpus(
        targets[0].task,
        {split: partial(_examples, own, True if split in labelled else None) for split, own in streams.items()},
        record,
        cells={file.split: written_cells(*file) for file in opened if len(streams[file.split]) == 1},
        further=tuple(replace(one.task, name=name) for name, one in further.items()),
        blank={split: partial(_examples, streams[split], False) for split in labelled},
    )


class _File(NamedTuple):
    table: Table
    columns: Columns
    split: str


@dataclass(frozen=True)
class _Target:
    task: Task
    separator: str | None
    written: list[tuple[tuple[int, ...], LabelCells]]  # its columns in each file, and how they hold the labels

    def describe(self) -> dict[str, Any]:
        return {"kind": self.task.kind, "labels": [*self.task.labels], "label_separator": self.separator}

    def reader(
        self, number: int, file: _File, options: TableOptions, remedy: str, notices: Notices, *, is_alone: bool
    ) -> Callable[[Sequence[Cell]], Label]:
        keeps_unseen = options.unseen_labels and file.split == "dev"
        reader = LabelReader(self.task, file.table.source, notices, self.separator, None, remedy, keeps_unseen)
        return label_reader(file.table, *self.written[number], reader, may_be_blank=file.split != "dev" or not is_alone)


def _examples(streams: Sequence[Stream], has_label: bool | None) -> Iterator[Example]:
    every = (example for stream in streams for example in stream())
    return every if has_label is None else (one for one in every if (one.label is not None) == has_label)


def _open_files(
    sources: Mapping[str, Any], options: TableOptions, known: Task | None, trained: Mapping[str, Any], notices: Notices
) -> tuple[list[_File], dict[str, Any]]:
    """Each file with its columns, and the record of the first one's, which the others are matched with."""
    opened: list[_File] = []
    record, task = dict(trained), known
    for split in (split for split in SPLIT_FLAGS if split in sources):
        for source in files.each_table(sources[split], SPLIT_FLAGS[split]):
            table, columns = _open_table(source, split, options, record, task, notices, is_first_file=not opened)
            if known and _reading_of(trained) < _READS_CLASS_NAMES:
                _refuse_renumbered_classes(table, columns, known)
            notices.info(_choice(table, columns))
            _check_has_text(table, columns, split, notices)
            if not opened and (split in _LABELLED or not record):
                chosen = {
                    "separator": options.separator or record.get("separator"),
                    "encoding": options.encoding,
                    _READING: _READING_VERSION,
                }
                kept = {name: record[name] for name in ("further", "time", "families") if name in record}
                record = kept | columns.record(table) | {name: value for name, value in chosen.items() if value}
            task = task or Task.of_kind("custom", "classification", options.labels or (), pairs=bool(columns.text_b))
            opened.append(_File(table, columns, split))
    return opened, record


def _target(
    opened: Sequence[_File],
    number: int,
    options: TableOptions,
    task: Task | None,
    separator: str | None,
    record: Mapping[str, Any],
    notices: Notices,
) -> _Target:
    """The first target, or a further one. The files of the first split say what its task is, unless that is known."""
    columns = [file.columns.further[number - 1 : number] if number else file.columns.label for file in opened]
    if "further" in record:  # each flag holds for the targets that it fits
        table, indexes = opened[0].table, columns[0]
        cells = [str(cell) for index in indexes for cell in table.column(index)]
        options = replace(
            options,
            labels=None if number else options.labels,
            label_separator=options.label_separator if any(str(options.label_separator) in c for c in cells) else None,
            is_regression=options.is_regression and all(map(is_number, cells)),
        )
    separator, written = options.label_separator or separator, []
    first = [place for place, file in enumerate(opened) if file.split == opened[0].split]
    for place, (file, indexes) in enumerate(zip(opened, columns, strict=True)):
        labels = label_cells(
            file.table,
            indexes,
            task.labels if task else options.labels or (),
            notices,
            separator=separator,
            trained_on=[] if number or not (task or place) else recorded(record, "label"),
            is_regression=not task.rules.has_labels if task else bool(options.is_regression),
        )
        written.append((indexes, labels))
        if place == first[-1]:
            task = task or _infer_task(opened[: place + 1], written, options, notices)
    assert task
    return _Target(task, separator, written)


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
    labelled = split in _LABELLED
    asked = {"train": ASKED_ROLES, "dev": ASKED_ROLES[:2], "test": ASKED_ROLES[:1], "unlabeled": ()}[split]
    wanted = _wanted_names(options, record)
    hints = _hints(options, wanted, record, task, labelled=labelled)
    sheet = read_sheet(source, SPLIT_FLAGS[split], options, hints, notices)
    table = find_table(sheet, options.header, hints, notices, is_first_file=is_first_file)
    if layout := recognise(table):
        notices.info(f"{table.source} looks like {layout.name}.")
        wanted += [*layout.text, *layout.label]
    table, pairs = table.with_paths(wanted), task.pairs if task else None
    columns = choose_columns(
        table, options, record, layout, labelled=labelled, asked=asked, pairs=pairs, is_first_file=is_first_file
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


def _wanted_names(
    options: TableOptions, record: Mapping[str, Any], roles: Sequence[str] = (*ROLES, *ASKED_ROLES)
) -> list[str]:
    """The names of columns, and the paths, that the flags or the training file lead one to expect."""
    flags = [flagged(options, role)[1] for role in roles]
    names = [*flags, *",".join(flags).split(","), *(key for role in roles for key in recorded(record, role))]
    return [name.strip() for name in names if isinstance(name, str) and name.strip("-0123456789, ")]


def _check_agrees(known: Task, options: TableOptions, *, has_further: bool) -> None:
    described = known.kind + (f" with the labels {listed(known.labels)}" if known.labels else "")
    clashes = {
        "--labels": options.labels and [*map(label_key, options.labels)] != [*map(label_key, known.labels)],
        "--is_regression": options.is_regression and known.rules.has_labels and not has_further,
        "--label_separator": options.label_separator and not (known.rules.several_labels or has_further),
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
    opened: Sequence[_File],
    written: Sequence[tuple[tuple[int, ...], LabelCells]],
    options: TableOptions,
    notices: Notices,
) -> Task:
    (table, columns, _), (indexes, first) = opened[0], written[0]
    pairs = bool(columns.text_b)
    if not indexes:
        return Task.of_kind("custom", "classification", given_labels(options.labels or (), "--labels"), pairs=pairs)
    if table.sheet.layout == "folder" and options.is_regression is None:
        options = replace(options, is_regression=False)
    options = replace(options, labels=options.labels or first.labels or None)

    where = f"{table.source}, {table.named(indexes)},"

    def cells() -> Iterator[Cell]:
        """A row without a text, such as a title or a note, makes no class. The stream names a bad row and its place."""
        first_fault, has_label = None, False
        for file, (_, labels) in zip(opened, written, strict=True):
            for row in rows_with_text(*file, notices):
                try:
                    if not is_blank(cell := labels.read(row)) or cell == ():
                        yield cell
                        has_label = True
                except BadRow as fault:
                    first_fault = first_fault or fault
        if first_fault and not has_label:
            raise UserError(f"{where} cannot be read in any row: {first_fault}")

    kind, labels = infer_labels(cells(), where, options, notices)
    subject = f"For {table.named(indexes)}, the" if columns.further else "The"
    notices.info(
        f"{subject} task is {kind}" + (f" with {len(labels):,} label(s): {listed(labels)}." if labels else ".")
    )
    return Task.of_kind("custom", kind, labels, pairs=pairs)
