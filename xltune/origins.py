"""Which model a call is about."""

import dataclasses
import logging

from data.token_records import padded_length
from processors import UserError, files
from xltune.evaluation import metrics
from xltune.model.opening import Origin, named_checkpoint, open_origin, run_origin
from xltune.model.text_model import stored_task
from xltune.settings.parsing import Settings, storable
from xltune.storage.run_folder import RunFolder

log = logging.getLogger("xltune")


def origin_of_call(settings: Settings, folder: RunFolder) -> Origin:
    """The folder's own run, unless the call starts one."""
    flags = settings.model
    if folder.record and not (settings.starts_training and flags.names_model):
        named, began = storable(settings.given).get("init_checkpoint"), folder.record.flags.get("init_checkpoint")
        if named and named != began:
            log.warning("%s has a trained model of its own, so --init_checkpoint=%s is not used.", folder.path, named)
        return run_origin(folder, folder.checkpoints.newest(), flags)
    path = flags.init_checkpoint or _implied_checkpoint(settings, folder)
    if not path and not flags.names_model:
        remedy = "Give --init_checkpoint and --do_train, or the folder of a run as --output_dir or --model_dir"
        if RunFolder(settings.student_dir).record:
            remedy = f"For its student, use --output_dir={settings.student_dir}"
        raise UserError(f"There is no model: {folder.path} holds no checkpoint. {remedy}.")
    return open_origin(
        path, dataclasses.replace(flags, max_seq_length=flags.max_seq_length or _record_length(settings))
    )


def selected_origin(origin: Origin, settings: Settings, folder: RunFolder) -> Origin:
    """The checkpoint to predict with: the one that is named, or the folder's own, or else the origin's."""
    if path := settings.prediction.predict_ckpt:
        return named_checkpoint(path, origin.backbone)
    control, metric = settings.control, None
    if control.select_metric and folder.record and "task" in folder.record.model:
        metric = metrics.checked_metric(control.select_metric, stored_task(folder.record.model))
    own = folder.selected(control.select_checkpoint, metric)
    return Origin(origin.backbone, own, record=folder.record) if own else origin


def _implied_checkpoint(settings: Settings, folder: RunFolder) -> str | None:
    """Without --init_checkpoint. A folder that an original wrote has checkpoints, but no record."""
    if settings.starts_training and settings.model.names_model:
        return None  # a config alone asks for random weights
    if settings.prediction.predict_ckpt and not settings.starts_training:
        return settings.prediction.predict_ckpt
    found = folder.checkpoints.newest() or RunFolder(settings.pretrained_dir).selected()
    return found.path if found else None


def _record_length(settings: Settings) -> int | None:
    """Ready records that are padded bring their own length."""
    for flag in ("train_records", "dev_records", "pretrain_records"):
        if patterns := settings.given.get(flag):
            return padded_length(files.expand(patterns, f"--{flag}")[0])
    return None
