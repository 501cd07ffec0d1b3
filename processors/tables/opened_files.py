"""Opens each file of one command, and finds its columns. The others' are matched with the first file's."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from xltune.processors import files
from xltune.processors.corpus import SPLIT_FLAGS, Task
from xltune.processors.errors import Notices, UserError, listed
from xltune.processors.formats.column_names import LABELLED, Hints, name_key
from xltune.processors.formats.detection import read_sheet
from xltune.processors.labels import label_key
from xltune.processors.options import TableOptions
from xltune.processors.tables.columns import ASKED_ROLES, ROLES, Columns, NamedColumns, flagged, recorded
from xltune.processors.tables.header import find_table
from xltune.processors.tables.layouts import recognise
from xltune.processors.tables.likely_columns import choose_columns
from xltune.processors.tables.open_file import OpenFile
from xltune.processors.tables.table import Table

_READING_VERSION = 4  # of the rules by which a training file is read. A run keeps it in `columns`, as "reading".
_READS_CLASS_NAMES = 2  # the first version that does


def reading_has_changed(record: Mapping[str, Any]) -> bool:
    """Whether a run's `columns` are from a release that read some files differently."""
    return _reading_of(record) < _READING_VERSION


def _reading_of(record: Mapping[str, Any]) -> int:
    return int(record.get("reading", 1)) if record else _READING_VERSION


def column_names(source: Any, options: TableOptions) -> tuple[str, ...]:
    """Those in a table's header, without a word on how it is read."""
    hints, notices = _hints("unlabeled", options, {}, None), Notices(silent=True)
    sheet = read_sheet(source, options, hints, notices)
    return find_table(sheet, True, hints, notices, is_first_file=True).names or ()


def open_files(
    sources: Mapping[str, Any], options: TableOptions, known: Task | None, trained: Mapping[str, Any], notices: Notices
) -> tuple[list[OpenFile], dict[str, Any]]:
    """Each file with its columns, and the record of the first one's."""
    opened: list[OpenFile] = []
    record, pairs = dict(trained), known.pairs if known else None
    for split in (split for split in SPLIT_FLAGS if split in sources):
        for source in files.each_table(sources[split], SPLIT_FLAGS[split]):
            hints = _hints(split, options, record, known)
            sheet = read_sheet(source, options, hints, notices)
            table = find_table(sheet, options.header, hints, notices, is_first_file=not opened)
            if (layout := recognise(table)).name:
                notices.info(f"{table.source} looks like {layout.name}.")
            table.add_paths(_wanted_names(options, record))
            named = NamedColumns(table, options, record, is_first_file=not opened)
            columns = choose_columns(named, layout, split, pairs, notices)
            if known and _reading_of(trained) < _READS_CLASS_NAMES:
                _refuse_renumbered_classes(table, columns, known)
            if not opened and (split in LABELLED or not record):
                record = _record(table, columns, options, record)
            opened.append(OpenFile(table, columns, split, notices, record.get("asked_label", "")))
            opened[-1].check_has_text()
            pairs = bool(columns.text_b) if pairs is None else pairs
    return opened, record


def _record(table: Table, columns: Columns, options: TableOptions, trained: Mapping[str, Any]) -> dict[str, Any]:
    kept = ("further", "time", "families", "separator", "asked_label", "label_separator", "further_tasks")
    record = {name: trained[name] for name in kept if name in trained} | columns.record(table)
    labels = table.contents[columns.label[0]].values if columns.verdict and not trained else Counter()
    is_one_label = {*map(type, labels)} == {str} and len({label_key(str(one)) for one in labels}) == 1
    chosen = {
        "separator": options.separator,
        "encoding": options.encoding,
        "reading": _reading_of(trained),
        "asked_label": str(labels.most_common(1)[0][0]).strip() if is_one_label else "",
    }
    return record | {name: value for name, value in chosen.items() if value}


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


def _wanted_names(options: TableOptions, record: Mapping[str, Any], *roles: str) -> list[str]:
    """The names of columns, and the paths, that the flags or the training file lead one to expect."""
    roles = roles or (*ROLES, *ASKED_ROLES)
    flags = [flagged(options, role)[1] for role in roles]
    names = [*flags, *",".join(flags).split(","), *(key for role in roles for key in recorded(record, role))]
    return [name.strip() for name in names if isinstance(name, str) and name.strip("-0123456789, ")]


def _hints(split: str, options: TableOptions, record: Mapping[str, Any], known: Task | None) -> Hints:
    return Hints(
        split=split,
        names=frozenset(map(name_key, [*_wanted_names(options, record), *recorded(record, "unread")])),
        texts=frozenset(map(name_key, _wanted_names(options, record, "text", "text_b"))),
        labels=frozenset(map(label_key, known.labels if known else options.labels or ())),
        trained=record,
    )
