"""What is predicted from some files: each target's task, and the way from a row's cells to its label."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from xltune.processors.corpus import Label, Task
from xltune.processors.errors import UserError, listed
from xltune.processors.formats.cells import Cell, is_blank
from xltune.processors.labels import LabelReader, given_labels, label_list
from xltune.processors.numerals import decimal_mark, is_number
from xltune.processors.options import TableOptions
from xltune.processors.rows import BadRow
from xltune.processors.tables.columns import recorded
from xltune.processors.tables.label_cells import LabelCells, label_cells
from xltune.processors.tables.open_file import OpenFile, ReadLabel
from xltune.processors.tables.opened_files import reading_has_changed
from xltune.processors.tables.task_of_labels import infer_labels


class Target(NamedTuple):
    task: Task
    separator: str | None
    readers: Sequence[ReadLabel]  # one for each file

    def describe(self) -> dict[str, Any]:
        return {"kind": self.task.kind, "labels": [*self.task.labels], "label_separator": self.separator}


def find_target(
    opened: Sequence[OpenFile], number: int, options: TableOptions, task: Task | None, record: Mapping[str, Any]
) -> Target:
    """The first target, or a further one. The files of the first split say what its task is, unless that is known."""
    remedy = "Correct it: a model's labels are fixed." if task else "Correct it, or list every label with --labels."
    if reading_has_changed(record):
        remedy += " If it is the model's own file, an earlier release read it differently: train in a new --output_dir."
    stored = record
    if number:
        name = str(recorded(record, "further")[number - 1])
        stored = record.get("further_tasks", {}).get(name, {})
        task = Task.of_kind(name, stored["kind"], tuple(stored["labels"]), pairs=False) if stored else None
    columns = [file.columns.further[number - 1 : number] if number else file.columns.label for file in opened]
    if "further" in record:  # each flag holds for the targets that it fits
        cells = [str(cell) for index in columns[0] for cell in opened[0].table.contents[index].values]
        options = replace(
            options,
            labels=None if number else options.labels,
            label_separator=options.label_separator if any(str(options.label_separator) in c for c in cells) else None,
            is_regression=options.is_regression and 2 * sum(map(is_number, cells)) > len(cells),
        )
    separator = options.label_separator or stored.get("label_separator")
    options, trained_on = replace(options, label_separator=separator), recorded(record, "label")
    files, readers = [*zip(opened, columns, strict=True)], []
    if not task:
        first = [(file, indexes) for file, indexes in files if file.split == opened[0].split]
        task = _infer_task([(one[0], label_cells(*one, options, trained_on)) for one in first], columns[0], options)
    options = replace(options, labels=task.labels, is_regression=not task.rules.has_labels)
    for file, indexes in files:
        mark = decimal_mark(file.table.contents[indexes[0]].values) if indexes else None
        keeps_unseen = options.unseen_labels and file.split == "dev"
        reader = LabelReader(task, file.table.source, file.notices, separator, mark, remedy, keeps_unseen)
        labels = label_cells(file, indexes, options, trained_on)
        readers.append(partial(_label, labels, reader, file.split != "dev" or "further" in record))
    return Target(replace(task, name=name) if number else task, separator, readers)


def _label(labels: LabelCells, reader: LabelReader, may_be_blank: bool, cells: Sequence[Cell]) -> Label:
    """Where a row may have several labels, an empty cell says that it has none, and not that they are unknown."""
    cell = labels.read(cells)
    is_empty = is_blank(cell) or label_list(cell, None) == ()
    is_unknown = cell is None or (is_empty and not reader.task.rules.several_labels)
    return None if may_be_blank and is_unknown else reader(cell)


def _infer_task(files: list[tuple[OpenFile, LabelCells]], indexes: Sequence[int], options: TableOptions) -> Task:
    (first, written), pairs = files[0], bool(files[0][0].columns.text_b)
    if not indexes:
        return Task.of_kind("custom", "classification", given_labels(options.labels or (), "--labels"), pairs=pairs)
    if first.table.sheet.layout == "folder" and options.is_regression is None:
        options = replace(options, is_regression=False)
    options = replace(options, labels=options.labels or written.labels or None)
    where = f"{first.table.source}, {first.table.named(indexes)},"

    def cells() -> Iterator[Cell]:
        """A row without a text, such as a title or a note, makes no class. The stream names a bad row and its place."""
        first_fault, has_label = None, False
        for labels, row in ((labels, row) for file, labels in files for row in file.rows_with_text()):
            try:
                if not is_blank(cell := labels.read(row)) or cell == ():
                    yield cell
                    has_label = True
            except BadRow as fault:
                first_fault = first_fault or fault
        if first_fault and not has_label:
            raise UserError(f"{where} cannot be read in any row: {first_fault}")

    kind, labels = infer_labels(cells(), where, str(first.table.key(indexes[0])), options, first.notices)
    classes = f" with {len(labels):,} label(s): {listed(labels)}" if labels else ""
    first.notices.info(f"The task for {first.table.named(indexes)} is {kind}{classes}.")
    return Task.of_kind("custom", kind, labels, pairs=pairs)
