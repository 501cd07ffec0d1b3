"""A checkpoint as it answers: with the head that its run describes, and the calibration that was stored for it."""

import dataclasses
import io
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from xltune.model.opening import Origin
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.model.warm_start import trained_weights
from xltune.modeling.checkpoints import Weights
from xltune.modeling.objectives.classifier import Head
from xltune.processors import UserError, files
from xltune.runs.run_record import NGRAMS, RunRecord

log = logging.getLogger("xltune")
_TRAINED_FIELDS = ("scale", "offsets", "thresholds", "ngrams")  # of a head


def as_trained(model: TextModel, origin: Origin, threshold: float) -> Trained:
    model = _with_head(model, origin.head_fields)
    trained = calibrated(Trained(model, trained_weights(model, origin), threshold), origin.record)
    head = trained.model.head
    if origin.task and origin.task.labels != model.task.labels and (head.ngrams or head.thresholds):
        raise UserError(
            f"{trained.weights.path} was calibrated for other labels, or another order of them. Use its "
            "own folder as --output_dir."
        )
    return trained


def calibrated(plain: Trained, run: RunRecord | None) -> Trained:
    if not run or run.calibration.get("step") != plain.step:
        return plain
    model, weights = plain.model, plain.weights
    model = dataclasses.replace(model, head=dataclasses.replace(model.head, **run.calibration["head"]))
    if checksum := run.calibration["ngrams_sha256"]:
        path = files.join(files.folder_of(weights.path), NGRAMS)
        if not files.exists(path) or files.checksum(path) != checksum:
            raise UserError(f"{path} is missing or has changed, and is part of the model. Restore it.")
        added = dict(np.load(io.BytesIO(files.read_bytes(path))))
        shapes = weights.shapes | {name: value.shape for name, value in added.items()}
        weights = Weights(weights.path, shapes, lambda name: added[name] if name in added else plain.weights[name])
    return dataclasses.replace(plain, model=model, weights=weights)


def uncalibrated(trained: Trained, run: RunRecord) -> Trained:
    return dataclasses.replace(trained, model=_with_head(trained.model, run.model["head"]))


def warn_if_uncalibrated(trained: Trained, run: RunRecord | None) -> None:
    # An export and a student have their calibration in their head.
    if not run or run.is_export or run.is_distilled or run.calibration_of(trained.step):
        return
    lack = f"step {trained.step} answers without calibration, tuned thresholds or n-grams"
    if run.calibration:
        log.warning("The run was calibrated at step %d, so %s.", run.calibration["step"], lack)
    elif run.flags.get("calibrate") or run.flags.get("ngrams"):
        log.warning("The run was stopped before its end, so %s. Run its command again.", lack)


def write_ngrams(folder: str, weights: Mapping[str, np.ndarray]) -> str:
    """Returns the file's checksum."""
    np.savez(content := io.BytesIO(), **weights)  # type: ignore[arg-type]
    files.write_bytes(path := files.join(folder, NGRAMS), content.getvalue())
    return files.checksum(path)


def _with_head(model: TextModel, stored: Mapping[str, Any]) -> TextModel:
    fields = {name: stored.get(name, getattr(Head, name)) for name in _TRAINED_FIELDS}
    return dataclasses.replace(model, head=dataclasses.replace(model.head, **fields))
