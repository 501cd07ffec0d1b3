"""A finished model on disk: a run's `model/`, and the top of an export. Nothing changes one once it is written."""

import dataclasses
import io
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from xltune.model.opening import Origin, open_origin, task_of_head
from xltune.model.selection import as_stored
from xltune.model.text_model import TextModel, new_head
from xltune.model.trained import Trained
from xltune.model.warm_start import trained_weights, with_values
from xltune.modeling.checkpoints.tf1 import write_checkpoint
from xltune.modeling.objectives.classifier import Head
from xltune.predictor.decision import Rule
from xltune.predictor.familiarity import FAMILIARITY, Familiarity
from xltune.predictor.table_model import TABLE_MODEL, TableModel
from xltune.processors import UserError, files
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import NGRAMS, RECORD, RunRecord, read_record, versions
from xltune.runs.trained_rows import TRAINED_ROWS, write_trained_rows
from xltune.settings.groups import ModelFlags

log = logging.getLogger("xltune")

# Besides the config and the vocabulary.
MODEL_FILES = [
    RECORD,
    "checkpoint",
    "model.ckpt-*.index",
    "model.ckpt-*.data-*",
    TRAINED_ROWS,
    FAMILIARITY,
    TABLE_MODEL,
]
_TRAINED_FIELDS = ("scale", "offsets", "thresholds", "ngrams")  # of a head


def write_model(path: str, trained: Trained, record: RunRecord, trained_rows: np.ndarray) -> None:
    """Into an empty folder. `record` has what the model itself does not say, such as its table's columns."""
    model, folder, decision = trained.model, RunFolder(path), trained.rule.describe()
    if trained.familiarity:
        files.write_bytes(folder.file(FAMILIARITY), trained.familiarity.to_bytes())
        decision["familiarity_sha256"] = files.checksum(folder.file(FAMILIARITY))
    if trained.table:
        files.write_bytes(folder.file(TABLE_MODEL), trained.table.to_bytes())
    flags = {name: value for name, value in record.flags.items() if name != "predict_threshold"}
    folder.record = dataclasses.replace(
        record,
        versions=versions(),
        model=model.describe(),
        flags=flags | ({"predict_threshold": trained.threshold} if trained.threshold else {}),
        decision=decision,
        table_sha256=files.checksum(folder.file(TABLE_MODEL)) if trained.table else None,
        copy_of=trained.checkpoint_fingerprint,
        chosen_on=trained.chosen_on,
        fingerprint=trained.fingerprint,
    )
    folder.write_record()
    model.backbone.write_files(path)
    write_trained_rows(path, trained_rows)
    values = {name: trained.weights[name] for name in model.network.specs}
    values["global_step"] = np.array(trained.step, np.int64)
    folder.checkpoints.save(trained.step, lambda prefix: write_checkpoint(prefix, values))


def open_folder(folder: str, revision: str | None = None) -> Origin:
    """What a run, an export or a hub name stands for."""
    path = files.without_end_separator(folder)
    if files.name_of(path) in ("saved_model", "huggingface") and read_record(files.folder_of(path)):
        folder = files.folder_of(path)
    try:
        return as_stored(open_origin(folder, ModelFlags(model_revision=revision)), ModelFlags())
    except UserError as error:
        raise UserError(str(error).replace("--init_checkpoint=", "")) from None


def classifier_of(origin: Origin) -> Trained | None:
    """None for an encoder without a trained head."""
    if (task := origin.task or task_of_head(origin, None)) is None:
        return None
    model = TextModel(origin.backbone, task, origin.head or new_head(origin.backbone, task))
    return as_trained(model, origin, origin.threshold)


def as_trained(model: TextModel, origin: Origin, threshold: float) -> Trained:
    """A checkpoint as it answers: with the head, the calibration and the rule that are stored beside it."""
    model = _with_head(model, origin.head_fields)
    trained = Trained(model, trained_weights(model, origin), threshold)
    if record := origin.record:
        if record.needs_finishing:
            raise UserError(f"{trained.weights.path} is of a student that was not finished. Run its command again.")
        decision = dict(record.decision)
        checksum, folder = decision.pop("familiarity_sha256", None), files.folder_of(trained.weights.path)
        familiarity = Familiarity.from_bytes(_part(folder, FAMILIARITY, checksum)) if checksum else None
        trained = dataclasses.replace(trained, rule=Rule(**decision), familiarity=familiarity, copy_of=record.copy_of)
        if record.table_sha256:
            table = TableModel.from_bytes(_part(folder, TABLE_MODEL, record.table_sha256))
            trained = dataclasses.replace(trained, table=table)
        chosen_on = record.choice["chosen_on"] if record.choice.get("step") == trained.step else record.chosen_on
        trained = dataclasses.replace(trained, chosen_on=chosen_on)
        trained = _with_calibration_of_format_2(trained, record, folder)
    head = trained.model.head
    if (
        origin.task
        and origin.task.labels != model.task.labels
        and (head.ngrams or head.thresholds or trained.familiarity)
    ):
        raise UserError(
            f"{trained.weights.path} was calibrated for other labels, or another order of them. Use its "
            "own folder as --output_dir."
        )
    return trained


def warn_if_unfinished(trained: Trained, record: RunRecord | None) -> None:
    """`record` is that of the folder that holds the weights."""
    if not record or record.is_finished_model or record.calibration.get("step") == trained.step:
        return
    if not record.is_distilled and (record.flags.get("calibrate") or record.flags.get("ngrams")):
        log.warning(
            "Step %d is not the run's finished model, so it answers without calibration, n-grams or cut-offs. If the "
            "run was stopped before its end, run its command again.",
            trained.step,
        )


def _with_calibration_of_format_2(plain: Trained, run: RunRecord, folder: str) -> Trained:
    """That format has no `model/`. Its run.json holds changes to the head of one checkpoint."""
    if run.calibration.get("step") != plain.step:
        return plain
    head = dataclasses.replace(plain.model.head, **run.calibration["head"])
    checksum = run.calibration["ngrams_sha256"]
    ngrams = dict(np.load(io.BytesIO(_part(folder, NGRAMS, checksum)))) if checksum else {}
    model = dataclasses.replace(plain.model, head=head)
    return dataclasses.replace(plain, model=model, weights=with_values(plain.weights, ngrams))


def _part(folder: str, name: str, checksum: str) -> bytes:
    path = files.join(folder, name)
    if not files.exists(path) or files.checksum(path) != checksum:
        raise UserError(f"{path} is missing or has changed, and is part of the model. Restore it.")
    return files.read_bytes(path)


def _with_head(model: TextModel, stored: Mapping[str, Any]) -> TextModel:
    fields = {name: stored.get(name, getattr(Head, name)) for name in _TRAINED_FIELDS}
    return dataclasses.replace(model, head=dataclasses.replace(model.head, **fields))
