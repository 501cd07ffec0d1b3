"""Where each split comes from: the call's own flags, or those of the run that it builds on."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xltune.processors import Task, task_named
from xltune.processors.corpus import SPLIT_FLAGS
from xltune.runs.plan.recall import reading_flags
from xltune.runs.run_record import RunRecord
from xltune.settings.groups import DataFlags, TableFlags, TrainingFlags
from xltune.settings.parsing import Settings, build_settings, parse_flags

_VALID_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class DataSource:
    flags: DataFlags
    table: TableFlags
    seed: int  # of the held-out split
    is_stored: bool = False  # its files may be gone, which stops only the stages that need them

    @property
    def tables(self) -> dict[str, Any]:
        """The user's own files or DataFrames, by split."""
        sources = {split: getattr(self.flags, flag.lstrip("-")) for split, flag in SPLIT_FLAGS.items()}
        return {split: source for split, source in sources.items() if source is not None}

    @property
    def valid_fraction(self) -> float:
        if self.table.time_column is not None:  # the latest rows are a fold, which the finished model learns too
            return 0.0
        if self.flags.valid_fraction is not None:
            return self.flags.valid_fraction
        lacks_dev = "train" in self.tables and "dev" not in self.tables and not self.flags.dev_records
        return _VALID_FRACTION if lacks_dev else 0.0

    def records(self, split: str) -> str | None:
        """The ready TFRecords that stand for a split."""
        return getattr(self.flags, f"{split}_records", None)


@dataclass(frozen=True, kw_only=True)
class DataPlan:
    own: DataSource
    stored: DataSource | None = None
    # Those of a model that is already trained. Files are read to fit them.
    task: Task | None = None
    columns: Mapping[str, Any] | None = None
    keeps_unseen_labels: bool = False  # a dev row may have a label that the task lacks
    joins_title: bool = False
    splits_by_text: bool = False  # as a run of format 3 or earlier did, which knew no families

    def source_of(self, split: str) -> DataSource:
        """The call's own flags if they name this split or a whole data set, and otherwise the run's."""
        own, stored, flags = self.own, self.stored, self.own.flags
        if not stored or split in own.tables or own.records(split):
            return own
        other_task = flags.task_name and task_named(stored.flags.task_name or "") != task_named(flags.task_name)
        return own if other_task or flags.data_dir or flags.train_records or "train" in own.tables else stored


def plan_data(
    settings: Settings, builds_on: RunRecord | None, task: Task | None = None, columns: Mapping[str, Any] | None = None
) -> DataPlan:
    # The run's seed holds out the run's rows, whichever seed the call has for its student.
    seed = builds_on.flags.get("seed", TrainingFlags.seed) if builds_on else settings.training.seed
    own = DataSource(flags=settings.data, table=settings.table, seed=seed)
    if not builds_on:
        return DataPlan(own=own, task=task, columns=columns)
    run = build_settings(parse_flags(reading_flags(builds_on.flags, settings)))
    stored = DataSource(flags=run.data, table=run.table, seed=seed, is_stored=True)
    return DataPlan(
        own=own, stored=stored, task=task, columns=builds_on.columns, splits_by_text=splits_by_text(builds_on)
    )


def splits_by_text(run: RunRecord | None) -> bool:
    return bool(run and run.columns and not run.columns.get("families"))


def plan_inspection(settings: Settings, run: RunRecord | None) -> DataPlan:
    """The files that the call names, whole unless it asks for a held-out part. If it names none, its run's."""
    run = None if settings.names_training_data else run
    plan = plan_data(settings, run, run.task if run else None)
    if plan.stored and not (plan.own.tables or settings.data.dev_records):
        return dataclasses.replace(plan, own=plan.stored, stored=None)
    flags = dataclasses.replace(settings.data, valid_fraction=settings.data.valid_fraction or 0.0)
    return dataclasses.replace(plan, own=dataclasses.replace(plan.own, flags=flags), stored=None)
