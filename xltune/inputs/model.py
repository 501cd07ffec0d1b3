"""Completes an opened checkpoint with what only the data can say: the length of ready records, and the task."""

import dataclasses

from data.records.tokens import describe_records, padded_length
from modeling.objectives.classifier import Head
from processors import Task, UserError, files
from xltune.inputs.texts import Texts
from xltune.model.opening import task_of_head, with_flags
from xltune.model.selection import Opened
from xltune.model.text_model import Backbone, TextModel, new_head
from xltune.model.warm_start import no_trained_head
from xltune.plan.plan import Plan
from xltune.settings.groups import ModelFlags


def backbone_of(plan: Plan, opened: Opened) -> Backbone:
    """Ready records that are padded bring their own length, unless a flag or the folder's run gives one."""
    settings, backbone = plan.settings, opened.origin.backbone
    named = [flag for flag in ("train_records", "dev_records", "pretrain_records") if flag in settings.given]
    if not named or settings.model.max_seq_length or (plan.source and plan.source.is_own_run):
        return backbone
    length = padded_length(files.expand(settings.given[named[0]], f"--{named[0]}")[0])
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


def _task_of_records(plan: Plan, opened: Opened, texts: Texts) -> Task | None:
    """A trained head knows the number of classes better than records do."""
    patterns = {f"--{split}_records": texts.records(split) for split in ("train", "dev")}
    paths = [path for flag, pattern in patterns.items() if pattern for path in files.expand(pattern, flag)]
    if not paths:
        return None
    table = plan.settings.table
    from_head = task_of_head(opened.selected, table.labels) if opened.selected else None
    return from_head or describe_records(paths, table.labels, table.is_regression)
