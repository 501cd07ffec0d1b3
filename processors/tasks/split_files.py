"""Reads the files of a task whose columns are fixed, text for text as the original programs do."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import cast

from xltune.processors import files
from xltune.processors.corpus import Corpus, Example, Stream, Task
from xltune.processors.errors import Notices, UserError, shown
from xltune.processors.formats.delimited import Dialect, split_rows
from xltune.processors.formats.text import TextFile
from xltune.processors.labels import LabelReader
from xltune.processors.numerals import is_number
from xltune.processors.rows import BadRow, Place, ShortRow, checked_examples, checked_text
from xltune.processors.tasks.catalog import FileTask, SplitFile


def open_file_task(entry: FileTask, data_dir: str, skip_bad_rows: bool) -> Corpus:
    notices = Notices()
    splits, missing = {}, {}
    for split, split_file in entry.split_files.items():
        path = files.join(data_dir, split_file.name)
        if files.exists(path):
            splits[split] = _stream(entry.task, split_file, split, path, notices, skip_bad_rows)
        else:
            missing[split] = f"{path} does not exist. It is the {split} data of {entry.task.name}: check --data_dir."
    if not splits:
        expected = ", ".join(dict.fromkeys(split_file.name for split_file in entry.split_files.values()))
        raise UserError(f"--data_dir={data_dir} has none of {entry.task.name}'s files: {expected}. Give their folder.")
    return Corpus(entry.task, splits, missing=missing)


def _stream(task: Task, split_file: SplitFile, split: str, path: str, notices: Notices, skip: bool) -> Stream:
    file = cache(partial(TextFile, path, notices))
    read_label = LabelReader(task, path, notices)
    is_csv = split_file.name.endswith(".csv")
    last_text = max(split_file.text_a, split_file.text_b or 0)
    needed = last_text + 2 if split_file.label == -1 else max(last_text, split_file.label or 0) + 1

    def is_data(fields: Sequence[str]) -> bool:
        """Whether a first line is an example, although the task has a header there."""
        if len(fields) < needed:
            return False
        value = fields[split_file.label or 0]
        return value in task.labels if task.labels and split_file.label is not None else is_number(value)

    def rows() -> Iterator[tuple[Place, Sequence[str] | BadRow]]:
        dialect = Dialect(",", '"', width=needed) if is_csv else Dialect("\t")
        expect_header = split_file.header
        blanks = 0
        lines = ((number, text + "\n") for number, text in file().lines())
        for line, cells in split_rows(lines, dialect, path, notices):
            fields = cast(Sequence[str] | BadRow, cells)
            if isinstance(fields, BadRow):
                yield line, fields
            elif not fields:
                blanks += 1
            elif expect_header and not is_data(fields):
                expect_header = False
            else:
                if expect_header:
                    notices.warn(f"{path} has no header, so line {line} is read as an example.")
                    expect_header = False
                if split_file.only is None or len(fields) < needed or fields[split_file.only[0]] == split_file.only[1]:
                    yield line, fields
        if blanks:
            notices.warn(f"Skipped {blanks:,} blank line(s) of {path}.")

    def convert(fields: Sequence[str], number: int) -> Example:
        if len(fields) < needed or (is_csv and len(fields) > needed):
            raise (BadRow if is_csv else ShortRow)(
                f"{len(fields)} field(s) where {task.name} has {needed}: {shown(' | '.join(fields))}. Correct the line."
            )
        text = fields[split_file.text_a]
        if split_file.title is not None:
            text = _titled(fields[split_file.title], text)
        if is_csv:
            text = text.replace('""', '"').replace('\\"', '"')
        label = None if split_file.label is None else fields[split_file.label]
        return Example(
            id=str(number) if split_file.id is None else fields[split_file.id],
            text_a=checked_text(text),
            text_b=None if split_file.text_b is None else checked_text(fields[split_file.text_b]),
            label=None if label is None else read_label(split_file.renamed.get(label, label)),
        )

    return lambda: checked_examples(
        rows(), convert, source=path, split=split, skip_bad_rows=skip, notices=notices, always_skip=(ShortRow,)
    )


def _titled(title: str, body: str) -> str:
    title = title.strip()
    stop = "." if title and title[-1] not in ".!?:" else ""
    return f"{title}{stop} {body.strip()}".strip()
