"""Completes an opened checkpoint with what only the data can say: the length of ready records, and the task."""

import dataclasses
import logging

from xltune.data.records.tokens import describe_records, padded_length
from xltune.model.opening import Origin, task_of_head, with_flags
from xltune.model.selection import Opened
from xltune.model.text_model import Backbone, TextModel, new_head
from xltune.model.warm_start import no_trained_head
from xltune.modeling.objectives.classifier import Head
from xltune.processors import Task, UserError, files
from xltune.processors.errors import listed
from xltune.runs.plan.call_plan import Plan
from xltune.runs.run_record import has_lost_its_record
from xltune.runs.texts import Texts
from xltune.settings.groups import ModelFlags

log = logging.getLogger("xltune")


def backbone_of(plan: Plan, opened: Opened) -> Backbone:
    """Ready records that are padded bring their own length, unless a flag or the folder's run gives one."""
    settings, backbone = plan.settings, (opened.selected or opened.origin).backbone
    named = [flag for flag in ("train_records", "dev_records", "pretrain_records") if flag in settings.given]
    if not named or (plan.source and plan.source.is_own_run):
        return backbone
    path = files.expand(settings.given[named[0]], f"--{named[0]}")[0]
    if settings.starts_training and named[0] != "dev_records":
        backbone = backbone.reading_like(path)
    if settings.model.max_seq_length:
        return backbone
    length = padded_length(path)
    if backbone.max_text_length:  # a record is then a whole text, not one window
        widened = max(length or 0, backbone.max_text_length)
        return backbone if settings.model.max_text_length else with_flags(backbone, ModelFlags(max_text_length=widened))
    return with_flags(backbone, ModelFlags(max_seq_length=length))


def model_of(plan: Plan, opened: Opened, backbone: Backbone, texts: Texts) -> TextModel | None:
    """None if the call can do without a head, and has none."""
    if plan.head == "unused":
        return None
    task, flags = plan.task or texts.task or _task_of_records(plan, opened, texts), plan.settings.model
    if task is None and plan.head == "optional":
        return None
    if task is None and opened.selected:
        raise no_trained_head(opened.selected)
    if task is None:
        raise UserError("--do_train has no data. Give --train_file, --task_name or --train_records.")
    if task.pairs and backbone.schema.segments < 2:
        raise UserError("The model's type_vocab_size is 1, so it cannot read pairs of texts. Use another model.")
    head = Head(**plan.stored_head) if plan.stored_head else new_head(backbone, task, scope=flags.cls_scope)
    if flags.head_dropout is not None:
        head = dataclasses.replace(head, dropout=flags.head_dropout)
    return TextModel(backbone, task, head)


def check_label_order(plan: Plan, checkpoint: Origin, task: Task) -> None:
    """A table gives the labels, but not which output of a trained head is which."""
    assert checkpoint.weights
    if checkpoint.task or checkpoint.record or plan.settings.table.labels or not task.labels:
        return
    path = checkpoint.weights.path
    are_numbers = task.labels == tuple(map(str, range(len(task.labels))))
    problem = f"{path} does not say which label each of its outputs is"
    if has_lost_its_record(files.folder_of(path)) or ("model.ckpt-" in files.name_of(path) and not are_numbers):
        raise UserError(f"{problem}. Restore the run.json beside it, or give --labels in the order of training.")
    if not are_numbers:
        log.warning("%s, so they are taken to be %s. If not, give --labels.", problem, listed(task.labels))


def _task_of_records(plan: Plan, opened: Opened, texts: Texts) -> Task | None:
    """A trained head knows the number of classes better than records do."""
    patterns = {f"--{split}_records": texts.records(split) for split in ("train", "dev")}
    paths = [path for flag, pattern in patterns.items() if pattern for path in files.expand(pattern, flag)]
    if not paths:
        return None
    table = plan.settings.table
    from_head = task_of_head(opened.selected, table.labels) if opened.selected else None
    return from_head or describe_records(paths, table.labels, table.is_regression)
