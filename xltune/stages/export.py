"""`--do_export`: weights without optimiser slots, for xltune, ONNX Runtime, TensorFlow Serving and Transformers."""

import logging

import numpy as np

from xltune.data.store import Store
from xltune.export.huggingface import export_classifier, export_encoder
from xltune.export.saved_model import write_saved_model
from xltune.model.text_model import Backbone
from xltune.model.trained import Trained
from xltune.modeling.checkpoints import Weights
from xltune.processors import UserError, files
from xltune.runs import portable_files as portable
from xltune.runs.plan.recall import PREDICTION_COLUMNS
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RECORD, RunRecord, versions
from xltune.runs.written import writing_together
from xltune.training.state import write_checkpoint

log = logging.getLogger("xltune")
# What an export replaces, besides the config and vocabulary. A folder stands for all that it holds.
EXPORT_FILES = [RECORD, "checkpoint", "model.ckpt-*.index", "model.ckpt-*.data-*", "saved_model", "huggingface"]
# People work in this folder, so whatever else they and Python leave there stays.
EXPORT_FILES += [f"{portable.NAME}/{name}" for name in portable.ALL_FILES]


def check_export(folder: str, model_dir: str) -> None:
    target = RunFolder(folder)
    holds_run = target.checkpoints.steps() and not (target.record and target.record.is_export)
    if holds_run or len(files.distinct([folder, model_dir])) == 1:
        raise UserError(f"--export_dir={folder} is a run folder. Give the export a folder of its own.")


def export(trained: Trained, run: RunRecord | None, path: str, dev: Store | None, *, quantize: bool) -> None:
    """The export is itself a run folder, which `xltune.load` and `--do_predict` open. `dev` is to check int8 on."""
    from xltune.export.portable import write_portable  # ONNX is slow to import

    values = {name: trained.weights[name] for name in trained.model.network.specs}
    with writing_together(path, instead_of=[*EXPORT_FILES, "*.npz", portable.NAME]) as scratch:
        _write_files(trained, values, run, scratch)
        write_portable(files.join(scratch, portable.NAME), trained, values, dev, quantize=quantize)
    if description := portable.description_in(path, trained.fingerprint):
        log.info("%s: %s", files.join(path, portable.NAME), portable.summary_of(description))


def _write_files(trained: Trained, values: dict[str, np.ndarray], run: RunRecord | None, path: str) -> None:
    model, folder = trained.model, RunFolder(path)
    folder.record = RunRecord(
        model=model.describe(),
        hub=run.hub if run else None,
        versions=versions(),
        flags={name: run.flags[name] for name in PREDICTION_COLUMNS if run and name in run.flags}
        | ({"predict_threshold": trained.threshold} if trained.threshold else {}),
        columns=run.columns if run else {},
        held_out=run.held_out if run else None,
    )
    folder.write_record()
    model.backbone.write_files(path)
    with_step = values | {"global_step": np.array(trained.step, np.int64)}
    folder.checkpoints.save(trained.step, lambda prefix: write_checkpoint(prefix, with_step))
    with files.replacing(folder.file("saved_model")) as temporary:
        write_saved_model(temporary, model, values, trained.threshold)
    if not model.backbone.is_student:
        export_classifier(folder.file("huggingface"), model, values, trained.threshold)


def export_without_head(backbone: Backbone, weights: Weights | None, path: str) -> None:
    """A pretrained encoder has no answers to serve, but can go to Transformers."""
    if weights is None:
        raise UserError("There are no weights to export. Give --init_checkpoint, or the folder of a run.")
    log.info("%s has no trained head, so only its encoder is exported, for Transformers.", weights.path)
    export_encoder(files.join(path, "huggingface"), backbone, weights)
