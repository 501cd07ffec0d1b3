"""What a call predicts, as far as that is known before its data is read."""

import dataclasses

from xltune.processors import Task, UserError, open_task, task_named
from xltune.runs.plan.model_source import Description
from xltune.runs.run_record import RunRecord
from xltune.settings.groups import DataFlags, TableFlags
from xltune.settings.parsing import Settings


def named_task(data: DataFlags, table: TableFlags) -> Task | None:
    if not (name := data.task_name):
        return None
    task = task_named(name) or open_task(name, None).task  # which fails with the list of tasks
    if table.is_regression and task.labels:
        raise UserError(f"--is_regression does not fit --task_name={name}, which has classes.")
    return task


def trained_task(settings: Settings, builds_on: RunRecord | None, checkpoint: Description) -> Task | None:
    """The task of a model that is already trained. It fixes the labels and their order."""
    if builds_on and builds_on.task:
        return builds_on.task
    if settings.starts_training:
        return None
    data, table = settings.data, settings.table
    has_labels = settings.names_training_data or data.dev_file is not None or data.dev_records
    task = checkpoint.task or (None if has_labels else checkpoint.task_of_head(table.labels))
    return task and dataclasses.replace(task, pairs=task.pairs or table.text_b_column is not None)


def known_task(settings: Settings, builds_on: RunRecord | None, trained: Task | None) -> Task | None:
    """The task that the call names, or else the one that its model was trained on."""
    named = named_task(settings.data, settings.table)
    if builds_on and trained and named and (named.kind, named.labels) != (trained.kind, trained.labels):
        raise UserError(
            f"The folder's model was trained on {_described(trained)}, not on {_described(named)}. Use that task, or "
            "another folder."
        )
    return named or trained


def _described(task: Task) -> str:
    return f"{task.name} ({', '.join(task.labels) or task.kind})"


def check_trainable(task: Task) -> None:
    if task.rules.target_form(len(task.labels)) == ((), 1):
        raise UserError(f"The training data has one label, '{task.labels[0]}'. Check --label_column, or give --labels.")
