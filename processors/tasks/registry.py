"""Opens a task by its name, and lets users add tasks of their own."""

import difflib
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real

from xltune.predictor.kinds import kind_named, kind_names
from xltune.processors import files
from xltune.processors.corpus import SPLIT_FLAGS, Corpus, Example, Kind, Task
from xltune.processors.errors import Notices, UserError, shown
from xltune.processors.labels import LabelReader, given_labels
from xltune.processors.rows import BadRow, checked_examples, checked_text
from xltune.processors.tasks.catalog import FILE_TASKS
from xltune.processors.tasks.imdb import TASK as IMDB
from xltune.processors.tasks.imdb import open_imdb
from xltune.processors.tasks.split_files import open_file_task


@dataclass(frozen=True)
class _Processor:
    task: Task
    read: Callable[[str, str], Iterable[Example]]
    splits: tuple[str, ...]


def _key(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower())


_BUILT_IN = {_key(name): name for name in ("imdb", *FILE_TASKS)}
_registered: dict[str, _Processor] = {}


def register_processor(
    name: str,
    read: Callable[[str, str], Iterable[Example]],
    *,
    labels: Sequence[str] = (),
    kind: Kind = "classification",
    splits: Sequence[str] = ("train", "dev", "test"),
    pairs: bool = False,
    metric: str | None = None,
) -> None:
    """Makes `name` a task name. `read(data_dir, split)` gives a split's examples, in the same order on every call.

    Registering a name again replaces the earlier processor, so that a notebook cell can be run twice.
    """
    call = f"register_processor({shown(name)})"
    if _key(name) in (*_BUILT_IN, "custom") or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise UserError(f"{call}: choose a name that is not built in, made of letters, digits, '_', '.' and '-'.")
    if kind not in kind_names():
        raise UserError(f"{call}: kind={shown(kind)} must be one of {', '.join(kind_names())}.")
    rules = kind_named(kind)
    if isinstance(labels, str) or rules.has_labels != bool(len(labels)):
        raise UserError(f"{call}: give labels=[...] with every label's name, or kind='regression' and no labels.")
    if metric is not None and metric not in (metrics := rules.metric_names(len(labels))):
        raise UserError(f"{call}: metric={shown(metric)} must be one of {', '.join(metrics)}.")
    if not splits or not set(splits) <= set(SPLIT_FLAGS):
        raise UserError(f"{call}: splits={shown(splits)} must be some of {', '.join(SPLIT_FLAGS)}.")
    task = Task(name.lower(), kind, given_labels(labels, call), metric or rules.headline_metric, pairs)
    _registered[_key(name)] = _Processor(task, read, tuple(splits))


def task_named(name: str) -> Task | None:
    """A task's kind and labels, without opening its files."""
    key = _key(name)
    if key in _registered:
        return _registered[key].task
    return IMDB if key == "imdb" else FILE_TASKS[_BUILT_IN[key]].task if key in _BUILT_IN else None


def open_task(name: str, data_dir: str | None, *, skip_bad_rows: bool = False) -> Corpus:
    """The corpus of a named task. Letter case, hyphens and underscores in the name do not matter."""
    key = _key(name)
    data_dir = os.path.expanduser(data_dir) if data_dir else None
    if key in _registered:
        return _open_registered(_registered[key], data_dir or "", skip_bad_rows)
    if key not in _BUILT_IN:
        names = [*_BUILT_IN.values(), *(processor.task.name for processor in _registered.values())]
        close = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name.lower(), names, n=1))
        choices = ", ".join(name for name in names if not name.startswith("xnli_"))
        raise UserError(
            f"--task_name={name} is unknown.{close} The tasks are {choices}. For your own table, use --train_file."
        )
    if data_dir and not files.exists(data_dir):
        raise UserError(f"--data_dir={data_dir} does not exist. Give the folder that holds the files of {name}.")
    if key == "imdb":
        return open_imdb(data_dir, skip_bad_rows)
    if data_dir is None:
        raise UserError(f"--task_name={name} needs --data_dir, the folder that holds its files.")
    return open_file_task(FILE_TASKS[_BUILT_IN[key]], data_dir, skip_bad_rows)


def _open_registered(processor: _Processor, data_dir: str, skip_bad_rows: bool) -> Corpus:
    task = processor.task
    notices = Notices()
    source = f"the processor {task.name}"
    read_label = LabelReader(task, source, notices, remedy="Correct it, or add it to the processor's labels.")

    def convert(split: str, example: Example, _: int) -> Example:
        if not isinstance(example, Example):
            raise BadRow(f"{shown(example)} is not an Example. Yield xltune.Example(id, text_a, label=...).")
        if example.text_b is not None and not task.pairs:
            raise BadRow("it has a text_b. Register the processor with pairs=True.")
        if not isinstance(example.weight, Real) or not 0 <= float(example.weight) < math.inf:
            raise BadRow(f"the weight {shown(example.weight)} is not a number of 0 or more. Correct it.")
        labelled = split in ("train", "dev") or (split == "test" and example.label is not None)
        return Example(
            id=str(example.id),
            text_a=checked_text(example.text_a),
            text_b=None if example.text_b is None else checked_text(example.text_b),
            label=read_label(example.label) if labelled else None,
            weight=float(example.weight),
        )

    def stream(split: str) -> Iterator[Example]:
        try:
            rows = ((f"{split} example {n}", example) for n, example in enumerate(processor.read(data_dir, split)))
            yield from checked_examples(
                rows, partial(convert, split), source=source, split=split, skip_bad_rows=skip_bad_rows, notices=notices
            )
        except OSError as error:
            raise UserError(
                f"The processor {task.name} cannot read its {split} data: {error}. Check --data_dir."
            ) from error

    missing = {
        split: f"The processor {task.name} has no {split} split. Add it to splits= in register_processor."
        for split in SPLIT_FLAGS
        if split not in processor.splits
    }
    return Corpus(task, {split: partial(stream, split) for split in processor.splits}, missing=missing)
