"""What a call predicts: what it names, or else what its model was trained on, or else what its data implies."""

import dataclasses

from data.token_records import describe_records
from processors import Task, UserError, files
from xltune.model.opening import Origin, task_of_head
from xltune.plan.inputs import Inputs
from xltune.settings.groups import TableFlags
from xltune.settings.parsing import Settings


def task_of_call(inputs: Inputs, table: TableFlags, trained: Task | None, checkpoint: Origin | None) -> Task | None:
    """`checkpoint` is the one to predict with. Its head knows the number of classes better than records do."""
    named, run = inputs.named_task, inputs.earlier
    if run and trained and named and (named.kind, named.labels) != (trained.kind, trained.labels):
        raise UserError(
            f"The folder's model was trained on {_described(trained)}, not on {_described(named)}. Use that task, or "
            "another folder."
        )
    if task := named or trained or inputs.task:
        return task
    patterns = {f"--{split}_records": inputs.records(split) for split in ("train", "dev")}
    paths = [path for flag, pattern in patterns.items() if pattern for path in files.expand(pattern, flag)]
    if not paths:
        return None
    from_head = task_of_head(checkpoint, table.labels) if checkpoint else None
    return from_head or describe_records(paths, table.labels, table.is_regression)


def task_of_checkpoint(checkpoint: Origin, settings: Settings) -> Task | None:
    """The task that a checkpoint from elsewhere states. With no labelled data to go by, also what its head shows."""
    data, table = settings.data, settings.table
    has_labels = settings.names_training_data or data.dev_file is not None or data.dev_records
    task = checkpoint.task or (None if has_labels else task_of_head(checkpoint, table.labels))
    return task and dataclasses.replace(task, pairs=task.pairs or table.text_b_column is not None)


def _described(task: Task) -> str:
    return f"{task.name} ({', '.join(task.labels) or task.kind})"
