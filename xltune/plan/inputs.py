"""The text that a call's flags name, or else the text that its run folder was trained on. No TensorFlow."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from processors import Corpus, TableOptions, Task, UserError, files, hold_out, open_tables, open_task, task_named
from processors.corpus import SPLIT_FLAGS, Stream
from xltune.settings.groups import DataFlags, TableFlags
from xltune.settings.parsing import build_settings, parse_flags

_VALID_FRACTION = 0.1


class Inputs:
    """Files are opened on demand.

    `known` and `remembered` are the task and the columns of a trained model, and `earlier` is the inputs of its run.
    """

    def __init__(
        self,
        data: DataFlags,
        table: TableFlags,
        *,
        seed: int,
        known: Task | None = None,
        remembered: Mapping[str, Any] | None = None,
        earlier: "Inputs | None" = None,
        files_may_be_gone: bool = False,
    ) -> None:
        self._flags, self._table, self._seed, self._known, self.earlier = data, table, seed, known, earlier
        self._remembered: Mapping[str, Any] | None = earlier._remembered if earlier else remembered
        paths = {split: getattr(data, flag.lstrip("-")) for split, flag in SPLIT_FLAGS.items()}
        self._tables = {split: source for split, source in paths.items() if source is not None}
        self._files_may_be_gone = files_may_be_gone

    @cached_property
    def named_task(self) -> Task | None:
        if not (name := self._flags.task_name):
            return None
        task = task_named(name) or self._task_corpus.task  # which fails with the list of tasks
        if self._table.is_regression and task.kind != "regression":
            raise UserError(f"--is_regression does not fit --task_name={name}, which has classes.")
        return task

    @property
    def task(self) -> Task | None:
        """The task that the flags or the labelled files imply."""
        if self.named_task or not {"train", "dev"} & set(self._tables):
            return self.named_task
        return self._table_corpus.task

    @property
    def columns(self) -> dict[str, Any]:
        sets_them = "train" in self._tables or (self._tables and not self._remembered)
        return dict(self._table_corpus.columns if sets_them else self._remembered or {})

    def records(self, split: str) -> str | None:
        """The ready TFRecords that stand for a split, if it has no text."""
        return getattr(self._source_of(split)._flags, f"{split}_records", None)

    def has(self, split: str) -> bool:
        source = self._source_of(split)
        return bool(self.records(split)) or split in source._tables or split in source._corpus_of(split).splits

    def stream(self, split: str) -> Stream:
        return self._source_of(split)._corpus_of(split).split(split)

    def name(self, split: str) -> str:
        return self.path(split) or f"the {split} split"

    def path(self, split: str) -> str | None:
        """Of the user's own file, if the split has one."""
        source = self._source_of(split)._tables.get(split)
        return source if isinstance(source, str) else None

    def corpus(self, *splits: str) -> Corpus:
        """Those of the splits that have text."""
        present = [split for split in splits if not self.records(split) and self.has(split)]
        main = self._source_of(splits[0])._corpus_of(present[0] if present else splits[0])
        return dataclasses.replace(main, splits={split: self.stream(split) for split in present})

    @property
    def held_out(self) -> str | None:
        """The fingerprint of the dev split's texts, if they are taken out of the training data."""
        source = self._source_of("dev")
        if source.records("dev") or "dev" in source._tables or not source._valid_fraction:
            return None
        return source._divided.held_out

    def _source_of(self, split: str) -> "Inputs":
        """The call's own flags if they name this split or a whole data set, and otherwise the run's."""
        flags, earlier = self._flags, self.earlier
        if not earlier or split in self._tables or getattr(flags, f"{split}_records", None):
            return self
        other_task = flags.task_name and task_named(earlier._flags.task_name or "") != self.named_task
        return self if other_task or flags.data_dir or flags.train_records or "train" in self._tables else earlier

    def _corpus_of(self, split: str) -> Corpus:
        if split in ("train", "dev") and self._valid_fraction:
            return self._divided
        return self._whole_corpus_of(split)

    def _whole_corpus_of(self, split: str) -> Corpus:
        if split in self._tables:
            return self._table_corpus
        # With ready records and no folder, a task's name only supplies its labels.
        if self.named_task and (self._flags.data_dir or not (self._flags.train_records or self._flags.dev_records)):
            return self._task_corpus
        return Corpus(self.named_task or self._known or Task("custom", "classification", (), "", False), {})

    @cached_property
    def _valid_fraction(self) -> float:
        if self._flags.valid_fraction is not None:
            return self._flags.valid_fraction
        lacks_dev = "train" in self._tables and "dev" not in self._tables and not self._flags.dev_records
        return _VALID_FRACTION if lacks_dev else 0.0

    @cached_property
    def _divided(self) -> Corpus:
        return hold_out(self._whole_corpus_of("train"), self._valid_fraction, self._seed)

    @cached_property
    def _task_corpus(self) -> Corpus:
        name = str(self._flags.task_name)
        return open_task(name, self._flags.data_dir, skip_bad_rows=self._table.skip_bad_rows)

    @cached_property
    def _table_corpus(self) -> Corpus:
        options = TableOptions(**dataclasses.asdict(self._table))
        known = self.named_task or self._known
        gone = {
            split: f"The run's {SPLIT_FLAGS[split]}={path} is gone. Put it back, or give the flag with its new place."
            for split, path in self._tables.items()
            if self._files_may_be_gone and not files.exists(path)
        }
        if not (tables := {split: source for split, source in self._tables.items() if split not in gone}):
            raise UserError(next(iter(gone.values())))
        corpus = open_tables(tables, options, known=known, remembered=self._remembered)
        return dataclasses.replace(corpus, missing=gone)


def remembered_inputs(flags: Mapping[str, Any], columns: Mapping[str, Any], task: Task | None) -> Inputs:
    """The inputs of a run, from what its record holds. A file that is gone stops only the stages that need it."""
    stored = build_settings(parse_flags(flags))
    seed = stored.training.seed
    return Inputs(stored.data, stored.table, seed=seed, known=task, remembered=columns, files_may_be_gone=True)
