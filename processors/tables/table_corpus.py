"""Opens the tables of one command as one corpus. Where they could be read in several ways, it tries each and asks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from xltune.processors import files
from xltune.processors.corpus import Corpus, Example, Stream, Task
from xltune.processors.errors import Notices, Question, UserError, listed
from xltune.processors.formats.column_names import LABELLED
from xltune.processors.labels import label_key
from xltune.processors.options import TableOptions
from xltune.processors.tables.columns import recorded
from xltune.processors.tables.label_columns import find_target
from xltune.processors.tables.opened_files import open_files
from xltune.processors.tables.typed_columns import typed_columns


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
    read = partial(_corpus, sources, known, remembered or {})
    try:
        return read(options, Notices())
    except Question as question:
        helpful = [advice for advice, flags in question.answers.items() if _helps(read, options, flags)]
        raise UserError(question.advising(helpful)) from None


def _helps(read: Callable[[TableOptions, Notices], Corpus], options: TableOptions, flags: Mapping[str, Any]) -> bool:
    """Whether these flags give a task that can be learnt, at once or after another question."""
    if all(getattr(options, name) == value for name, value in flags.items()):
        return False
    try:
        options = replace(options, **flags)
        corpus = read(replace(options, skip_bad_rows=True), Notices(silent=True))
        rows = sum(1 for _ in next(iter(corpus.splits.values()))())
    except Question as question:
        return any(_helps(read, options, more) for more in question.answers.values())
    except UserError:
        return False
    classes = len(corpus.task.labels)
    return corpus.task.rules.several_labels or not (classes > max(4, 0.8 * rows) or (classes == 1 and rows > 4))


def _corpus(
    sources: Mapping[str, Any], known: Task | None, trained: Mapping[str, Any], options: TableOptions, notices: Notices
) -> Corpus:
    if known:
        _check_agrees(known, options, has_further="further" in trained)
    opened, record = open_files(sources, options, known, trained, notices)
    numbers = range(1 + len(recorded(record, "further")))
    first, *further = targets = [find_target(opened, number, options, known, record) for number in numbers]
    features, facts = typed_columns(opened, trained, is_part=options.is_part)
    described = {
        "label_separator": first.separator,
        "further_tasks": {one.task.name: one.describe() for one in further},
        "feature_kinds": [feature.describe() for feature in features],
    }
    streams: dict[str, list[Stream]] = defaultdict(list)
    for number, file in enumerate(opened):
        has_siblings = sum(other.split == file.split for other in opened) > 1
        readers = [target.readers[number] for target in targets]
        prefix = f"{files.name_of(file.table.source)}:" if has_siblings else ""
        streams[file.split].append(file.examples(readers, facts[number], number, prefix, options.skip_bad_rows))
    labelled = [split for split in streams if split in LABELLED]
    return Corpus(
        first.task,
        {split: partial(_examples, own, True if split in labelled else None) for split, own in streams.items()},
        record | {name: value for name, value in described.items() if value},
        cells={file.split: file.written_cells() for file in opened if len(streams[file.split]) == 1},
        further=tuple(one.task for one in further),
        blank={split: partial(_examples, streams[split], False) for split in labelled},
    )


def _examples(streams: Sequence[Stream], has_label: bool | None) -> Iterator[Example]:
    every = (example for stream in streams for example in stream())
    return every if has_label is None else (one for one in every if (one.label is not None) == has_label)


def _check_agrees(known: Task, options: TableOptions, *, has_further: bool) -> None:
    described = known.kind + (f" with the labels {listed(known.labels)}" if known.labels else "")
    clashes = {
        "--labels": options.labels and [*map(label_key, options.labels)] != [*map(label_key, known.labels)],
        "--is_regression": options.is_regression and known.rules.has_labels and not has_further,
        "--label_separator": options.label_separator and not (known.rules.several_labels or has_further),
        "--label_columns": options.label_columns and not known.rules.has_labels,
        "--text_b_column": options.text_b_column is not None and not known.pairs,
    }
    if flag := next((flag for flag, clash in clashes.items() if clash), None):
        raise UserError(
            f"{flag} does not fit the model's task: {described}, on {'pairs' if known.pairs else 'single texts'}. "
            "Leave the flag out, or train in a new --output_dir."
        )
