"""The text that a call's flags name, or else the text that its run folder was trained on. No TensorFlow."""

import dataclasses
import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from processors import Corpus, Files, InputError, TableOptions, Task, hold_out, open_tables, open_task, task_named
from processors.corpus import SPLIT_FLAGS, Stream
from xltune import runtime
from xltune.settings.groups import DataFlags, TableFlags

log = logging.getLogger("xltune")
_VALID_FRACTION = 0.1


class Inputs:
    """`known` and `remembered` are the task and the columns of a trained model. Files are opened on demand."""

    def __init__(
        self,
        data: DataFlags,
        table: TableFlags,
        *,
        seed: int,
        known: Task | None = None,
        remembered: Mapping[str, Any] | None = None,
        hold_out_dev: bool = True,
        earlier: "Inputs | None" = None,
    ) -> None:
        self.flags, self._table, self._seed, self._hold_out_dev = data, table, seed, hold_out_dev
        self._known, self._remembered, self._earlier = known, remembered, earlier
        self._files = Files(lambda: runtime.tensorflow().io.gfile)
        paths = {split: getattr(data, flag.lstrip("-")) for split, flag in SPLIT_FLAGS.items()}
        self._tables = {split: source for split, source in paths.items() if source is not None}
        self.named_task = task_named(data.task_name) if data.task_name else None
        if data.task_name and not self.named_task:
            open_task(data.task_name, None, files=self._files)  # for its message, which lists the tasks
        if self.named_task and table.is_regression and self.named_task.kind != "regression":
            raise InputError(f"--is_regression does not fit --task_name={data.task_name}, which has classes.")

    @property
    def task(self) -> Task | None:
        """The task that the flags or the labelled files imply."""
        if self.named_task or not {"train", "dev"} & set(self._tables):
            return self.named_task
        return self._table_corpus.task

    @property
    def columns(self) -> dict[str, Any]:
        return dict(self._table_corpus.columns if self._tables else self._remembered or {})

    def records(self, split: str) -> str | None:
        """The ready TFRecords that stand for a split, if it has no text."""
        return getattr(self._source_of(split).flags, f"{split}_records", None)

    def has(self, split: str) -> bool:
        return bool(self.records(split)) or split in self._source_of(split)._corpus_of(split).splits

    def stream(self, split: str) -> Stream:
        return self._source_of(split)._corpus_of(split).split(split)

    def name(self, split: str) -> str:
        source = self._source_of(split)._tables.get(split)
        return source if isinstance(source, str) else f"the {split} split"

    def corpus(self, *splits: str) -> Corpus:
        """Those of the splits that have text."""
        present = [split for split in splits if not self.records(split) and self.has(split)]
        main = self._source_of(splits[0])._corpus_of(present[0] if present else splits[0])
        return dataclasses.replace(main, splits={split: self.stream(split) for split in present})

    @property
    def dev_is_held_out(self) -> bool:
        source = self._source_of("dev")
        return not source.records("dev") and "dev" not in source._tables and source._valid_fraction > 0

    def _source_of(self, split: str) -> "Inputs":
        flags = self.flags
        names_set = (
            flags.train_records
            or "train" in self._tables
            or flags.data_dir
            or (flags.task_name and not self._same_task)
        )
        own = names_set or split in self._tables or getattr(flags, f"{split}_records", None)
        return self if own or not self._earlier else self._earlier

    @property
    def _same_task(self) -> bool:
        return self._earlier is not None and self._earlier.named_task == self.named_task

    def _corpus_of(self, split: str) -> Corpus:
        if split in ("train", "dev") and self._valid_fraction:
            return self._held_out
        return self._whole_corpus_of(split)

    def _whole_corpus_of(self, split: str) -> Corpus:
        if split in self._tables:
            return self._table_corpus
        # With ready records and no folder, a task's name only supplies its labels.
        if self.named_task and (self.flags.data_dir or not (self.flags.train_records or self.flags.dev_records)):
            return self._task_corpus
        return Corpus(self.named_task or self._known or Task("custom", "classification", (), "", False), {})

    @cached_property
    def _valid_fraction(self) -> float:
        if self.flags.valid_fraction is not None:
            return self.flags.valid_fraction
        lacks_dev = "train" in self._tables and "dev" not in self._tables and not self.flags.dev_records
        return _VALID_FRACTION if lacks_dev and self._hold_out_dev else 0.0

    @cached_property
    def _held_out(self) -> Corpus:
        corpus = hold_out(self._whole_corpus_of("train"), self._valid_fraction, self._seed)
        log.info("The dev split is %.0f%% of the training data (--valid_fraction)", 100 * self._valid_fraction)
        return corpus

    @cached_property
    def _task_corpus(self) -> Corpus:
        name = str(self.flags.task_name)
        return open_task(name, self.flags.data_dir, files=self._files, skip_bad_rows=self._table.skip_bad_rows)

    @cached_property
    def _table_corpus(self) -> Corpus:
        options = TableOptions(**dataclasses.asdict(self._table))
        known = self.named_task or self._known
        return open_tables(self._tables, options, files=self._files, known=known, remembered=self._remembered)
