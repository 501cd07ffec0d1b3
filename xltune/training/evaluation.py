"""The scores of a classifier on a labelled split, with what a reader should know about them."""

from dataclasses import dataclass

import numpy as np

from xltune.data.cache import Split
from xltune.data.store import Batch, Store
from xltune.model.legibility import vocabulary_warnings
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.processors import files
from xltune.runs.run_folder import RunFolder
from xltune.scoring.guessing import model_warnings
from xltune.training.scorer import CLASSIFIER_OUTPUTS, Evaluation, Scorer

CHOSEN_ON_DEV = "This dev split also chose the checkpoint, so the score is a little optimistic."
CALIBRATED_ON_DEV = "This dev split also calibrated the model, so the score is a little optimistic."


@dataclass(frozen=True)
class Scored:
    trained: Trained
    split: Split
    logits: np.ndarray
    targets: np.ndarray
    results: dict[str, float]
    notes: list[str]


def evaluation_of(model: TextModel, store: Store, threshold: float, scorer: Scorer) -> Evaluation:
    targets = store.columns()["label_ids"]

    def scores(outputs: Batch) -> dict[str, float]:
        loss = {"eval_loss": float(outputs["loss"].mean(dtype=np.float64))}
        finite = np.isfinite(outputs["logits"]).all()
        return loss | (
            model.task.rules.score(outputs["logits"], targets, model.thresholds(threshold)) if finite else {}
        )

    return Evaluation(scorer.batches(store, model.backbone, "eval_batch_size"), CLASSIFIER_OUTPUTS, scores)


def score(trained: Trained, split: Split, scorer: Scorer, notes: list[str]) -> Scored:
    model, task = trained.model, trained.model.task
    evaluation = evaluation_of(model, split.store, trained.threshold, scorer)
    outputs = scorer.outputs(model.network, trained.weights, evaluation.batches, evaluation.keys)
    logits, targets = outputs["logits"], split.store.columns()["label_ids"]
    trained.check_finite(logits)
    unreadable = vocabulary_warnings(model.backbone, split.store, "dev")
    notes = [*notes, *unreadable, *model_warnings(task.kind, logits, targets, task.labels, trained.thresholds)]
    return Scored(trained, split, logits, targets, evaluation.score(outputs) | {"global_step": trained.step}, notes)


def choice_notes(folder: RunFolder, trained: Trained, store: Store, how: str | None = None) -> list[str]:
    """A note if the checkpoint is the best of several on these very rows, or was calibrated on them."""
    record = folder.record
    is_own = len(files.distinct([files.folder_of(trained.weights.path), folder.path])) == 1
    chosen_on = [trained.chosen_on]
    if record and is_own and record.choice.get("step") == trained.step:
        chosen_on.append(record.choice["chosen_on"])
    if record and is_own and len(record.history) > 1 and (how or record.select_checkpoint) == "best":
        chosen_on.append(record.dev_fingerprint)
    if store.fingerprint in chosen_on:
        return [CHOSEN_ON_DEV]
    calibration = record.calibration if record and is_own else {}
    return (
        [CALIBRATED_ON_DEV]
        if (calibration.get("step"), calibration.get("dev")) == (trained.step, store.fingerprint)
        else []
    )
