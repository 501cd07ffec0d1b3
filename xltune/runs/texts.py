"""The text of a plan's splits. Files are opened when a split is first asked for. No TensorFlow."""

import dataclasses
from functools import cached_property
from typing import Any

from xltune.processors import Corpus, Example, TableOptions, Task, UserError, files, hold_out, open_tables, open_task
from xltune.processors.corpus import SPLIT_FLAGS, Cells, Stream
from xltune.runs.plan.data_sources import DataPlan, DataSource
from xltune.runs.plan.known_task import named_task


class Texts:
    def __init__(self, plan: DataPlan) -> None:
        self._plan, self._own = plan, _Reader(plan.own, plan)
        self._stored = _Reader(plan.stored, plan) if plan.stored else self._own

    @property
    def task(self) -> Task | None:
        """The task that the call's labelled files imply."""
        return self._own.tables.task if {"train", "dev"} & set(self._plan.own.tables) else None

    @property
    def columns(self) -> dict[str, Any]:
        tables, remembered = self._plan.own.tables, self._plan.columns
        return dict(self._own.tables.columns if "train" in tables or (tables and not remembered) else remembered or {})

    @property
    def held_out(self) -> str | None:
        """The fingerprint of the dev split's texts, if they are taken out of the training data."""
        source = self._plan.source_of("dev")
        if source.records("dev") or "dev" in source.tables or not source.valid_fraction:
            return None
        return self._corpus_of("dev").held_out

    def source_of(self, split: str) -> DataSource:
        return self._plan.source_of(split)

    def records(self, split: str) -> str | None:
        """The ready TFRecords that stand for a split, if it has no text."""
        return self._plan.source_of(split).records(split)

    def has(self, split: str) -> bool:
        is_named = self.records(split) or split in self._plan.source_of(split).tables
        return bool(is_named) or split in self._corpus_of(split).splits

    def stream(self, split: str) -> Stream:
        return self._corpus_of(split).split(split)

    def cells(self, split: str) -> Cells | None:
        """The split's own columns, if it is a whole table."""
        return self._corpus_of(split).cells.get(split)

    def all_labelled(self) -> list[Example]:
        """The training data with the rows that were held out of it, in its own order."""
        source = self._plan.source_of("train")
        if source.records("train"):
            raise UserError("--folds and --do_audit need texts, and ready records hold none. Give --train_file.")
        return list((self._own if source is self._plan.own else self._stored).whole("train").split("train")())

    def path(self, split: str) -> str | None:
        """The path of the user's own file, if the split has one."""
        source = self._plan.source_of(split).tables.get(split)
        return source if isinstance(source, str) else None

    def name(self, split: str) -> str:
        return self.path(split) or f"the {split} split"

    def corpus(self, *splits: str) -> Corpus:
        """Those of the splits that have text."""
        present = [split for split in splits if not self.records(split) and self.has(split)]
        main = self._corpus_of((present or splits)[0])
        return dataclasses.replace(main, splits={split: self.stream(split) for split in present})

    def _corpus_of(self, split: str) -> Corpus:
        source = self._plan.source_of(split)
        reader = self._own if source is self._plan.own else self._stored
        return reader.divided if split in ("train", "dev") and source.valid_fraction else reader.whole(split)


class _Reader:
    """The files of one source."""

    def __init__(self, source: DataSource, plan: DataPlan) -> None:
        self._source, self._plan = source, plan

    def whole(self, split: str) -> Corpus:
        flags = self._source.flags
        if split in self._source.tables:
            return self.tables
        # With ready records and no folder, a task's name only supplies its labels.
        if flags.task_name and (flags.data_dir or not (flags.train_records or flags.dev_records)):
            return self._named
        return Corpus(self._task or Task("custom", "classification", (), "", False), {})

    @cached_property
    def divided(self) -> Corpus:
        return hold_out(self.whole("train"), self._source.valid_fraction, self._source.seed)

    @cached_property
    def tables(self) -> Corpus:
        source = self._source
        gone = {
            split: f"The run's {SPLIT_FLAGS[split]}={path} is gone. Put it back, or give the flag with its new place."
            for split, path in source.tables.items()
            if source.is_stored and not files.exists(path)
        }
        if not (tables := {split: table for split, table in source.tables.items() if split not in gone}):
            raise UserError(next(iter(gone.values())))
        options = TableOptions(**dataclasses.asdict(source.table), unseen_labels=self._plan.keeps_unseen_labels)
        corpus = open_tables(tables, options, known=self._task, remembered=self._plan.columns)
        return dataclasses.replace(corpus, missing=gone)

    @property
    def _task(self) -> Task | None:
        return named_task(self._source.flags, self._source.table) or self._plan.task

    @cached_property
    def _named(self) -> Corpus:
        flags = self._source.flags
        return open_task(str(flags.task_name), flags.data_dir, skip_bad_rows=self._source.table.skip_bad_rows)
