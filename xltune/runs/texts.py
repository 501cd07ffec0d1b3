"""The text of a plan's splits. Files are opened when a split is first asked for. No TensorFlow."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from xltune.predictor.feature_values import Feature
from xltune.predictor.reading import is_blank
from xltune.processors import Corpus, Example, TableOptions, Task, UserError, files, hold_out, open_tables, open_task
from xltune.processors.corpus import SPLIT_FLAGS, Cells, Stream, parts_of
from xltune.processors.duplicates import text_digest
from xltune.processors.sides import with_families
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
    def features(self) -> tuple[Feature, ...]:
        return tuple(Feature(**one) for one in self.columns.get("feature_kinds", ()))

    @property
    def further(self) -> tuple[Task, ...]:
        """The targets after the first, each named after its column."""
        return self._corpus_of("train").further if "further" in self.columns else ()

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
        return (
            bool(is_named) or split in self._corpus_of(split).splits or (split == "unlabeled" and self._has_blank_rows)
        )

    def stream(self, split: str) -> Stream:
        """The unlabelled rows are those of `--unlabeled_file`, and then the training files' rows without any label."""
        corpus = self._corpus_of(split)
        if split != "unlabeled" or not self._has_blank_rows:
            return corpus.split(split)
        return lambda: itertools.chain(corpus.splits.get(split, tuple)(), self.blank_rows())

    def blank_rows(self) -> Iterator[Example]:
        """The rows of the training files that have a text, and no label."""
        rows: Iterable[Example] = self.whole_training_data().blank.get("train", tuple)()
        return (one for one in rows if not _has_further_label(one) and not is_blank(parts_of(one)))

    def partly_labelled(self, split: str) -> Iterator[Example]:
        """The rows of train or dev that lack the first target's label, but have another's.

        As with other dev rows, one whose text or group is trained on cannot test the model.
        """
        rows = filter(_has_further_label, self._corpus_of(split).blank.get(split, tuple)())
        if split != "dev" or "dev" not in self.source_of("dev").tables or not (own := list(rows)):
            return rows
        trained = itertools.chain(self.stream("train")(), self.partly_labelled("train"))
        seen = {key for one in trained for key in (text_digest(one), one.row.group)} - {None}
        return (one for one in own if not seen & {text_digest(one), one.row.group})

    @cached_property
    def _has_blank_rows(self) -> bool:
        source = self._plan.source_of("unlabeled")
        if "train" not in source.tables or (source.is_stored and _lost(source.tables["train"])):
            return False
        return next(self.blank_rows(), None) is not None

    def cells(self, split: str) -> Cells | None:
        """The split's own columns, if it is a whole table."""
        return self._corpus_of(split).cells.get(split)

    def all_labelled(self) -> list[Example]:
        """The training data with the rows that were held out of it, in its own order."""
        source = self._plan.source_of("train")
        if source.records("train"):
            raise UserError("--folds and --do_audit need texts, and ready records hold none. Give --train_file.")
        return list(self.whole_training_data().split("train")())

    def whole_training_data(self) -> Corpus:
        """Before any rows are held out of it."""
        return self._reader_of("train").whole("train")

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

    def _reader_of(self, split: str) -> "_Reader":
        return self._own if self._plan.source_of(split) is self._plan.own else self._stored

    def _corpus_of(self, split: str) -> Corpus:
        source, reader = self._plan.source_of(split), self._reader_of(split)
        return reader.divided if split in ("train", "dev") and source.valid_fraction else reader.whole(split)


def _has_further_label(example: Example) -> bool:
    return any(label is not None for label in example.row.further)


def _lost(given: Any) -> str | None:
    """The first of a stored flag's paths that no longer leads to a file."""
    paths = [given] if isinstance(given, str) else given
    return next((path for path in paths if "*" not in path and not files.exists(path)), None)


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
            split: f"The run's {SPLIT_FLAGS[split]}={_lost(path)} is gone. Put it back, or give its new place."
            for split, path in source.tables.items()
            if source.is_stored and _lost(path)
        }
        if not (tables := {split: table for split, table in source.tables.items() if split not in gone}):
            raise UserError(next(iter(gone.values())))
        options = TableOptions(
            **dataclasses.asdict(source.table),
            unseen_labels=self._plan.keeps_unseen_labels,
            joins_title=self._plan.joins_title,
        )
        corpus = open_tables(tables, options, known=self._task, remembered=self._plan.columns)
        if "train" in tables and not self._plan.splits_by_text:
            corpus = with_families(corpus, source.flags.valid_fraction)
        return dataclasses.replace(corpus, missing=gone)

    @property
    def _task(self) -> Task | None:
        return named_task(self._source.flags, self._source.table) or self._plan.task

    @cached_property
    def _named(self) -> Corpus:
        flags = self._source.flags
        return open_task(str(flags.task_name), flags.data_dir, skip_bad_rows=self._source.table.skip_bad_rows)
