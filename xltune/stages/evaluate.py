"""`--do_eval`: scores over every dev example."""

import logging
import math
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from data.batching import SortedBatches
from data.cache import Split
from data.store import Batch, Store
from modeling.checkpoints import Weights
from processors import UserError, files
from xltune.evaluation import metrics
from xltune.evaluation.scorer import Evaluation
from xltune.model.text_model import TextModel
from xltune.results.scores import write_scores
from xltune.session import Session
from xltune.storage.checkpoints import step_of
from xltune.storage.run_folder import RunFolder, best_of

log = logging.getLogger("xltune")
CHOSEN_ON_DEV = "This dev split also chose the checkpoint, so the score is a little optimistic."
_OUTPUTS = ("logits", "loss")


@dataclass(frozen=True)
class Scored:
    model: TextModel
    weights: Weights
    split: Split
    logits: np.ndarray
    targets: np.ndarray
    results: dict[str, float]
    notes: list[str]


def evaluation_of(session: Session, model: TextModel, store: Store) -> Evaluation:
    targets, threshold = store.columns()["label_ids"], session.settings.prediction.predict_threshold

    def score(outputs: Batch) -> dict[str, float]:
        loss = {"eval_loss": float(outputs["loss"].mean(dtype=np.float64))}
        finite = np.isfinite(outputs["logits"]).all()
        return loss | (metrics.score(model.task.kind, outputs["logits"], targets, threshold) if finite else {})

    return Evaluation(session.sorted_batches(store, "eval_batch_size", model.backbone), _OUTPUTS, score)


def dev_split(session: Session) -> Split:
    """With `--eval_split=test` the test split, if that has labels. GLUE's has none, and is there to be predicted."""
    settings, inputs = session.settings, session.inputs
    if settings.data.eval_split == "test" and settings.data.predict_file is None:
        if all(example.label is not None for example in inputs.stream("test")()):
            return session.splits.get("test", "eval")
        if not settings.stages.do_predict:
            raise UserError("--eval_split=test has no labels to score. Use --eval_split=dev, or --do_predict.")
    return session.splits.dev


def evaluate(session: Session) -> Scored:
    settings, folder, split = session.settings, session.folder, dev_split(session)
    weights = session.weights
    chosen = chose_checkpoint(folder, weights, split.store, settings.control.select_checkpoint)
    if settings.prediction.eval_all_ckpt and len(folder.checkpoints.steps()) > 1:
        weights, chosen = _best_of_all(session, split.store), True
    scored = score(session, session.model, weights, split, [CHOSEN_ON_DEV] * chosen + leak_notes(session))
    for note in scored.notes:
        log.warning(note)
    if session.workers.is_chief:
        scored.results.update(_known_agreement(settings.output_dir, scored.results))
        for path in files.distinct([settings.output_dir, *[folder.path] * session.training]):
            write_scores(path, scored.results)
    session.results |= scored.results
    session.written["Scores"] = posixpath.join(settings.output_dir, "eval_results.json")
    return scored


def leak_notes(session: Session) -> list[str]:
    run = session.source_run
    if run and "task" in run.model and session.inputs.held_out not in (None, run.held_out):
        return ["The held-out rows are not those of training, so the model may have seen some. Give a --dev_file."]
    return []


def _known_agreement(folder: str, scores: Mapping[str, float]) -> dict[str, float]:
    """Only distillation can measure a student's agreement with its teacher, which holds while its scores do."""
    before = files.read_stamp(posixpath.join(folder, "eval_results.json"))
    same = all(math.isclose(before.get(name, math.nan), value, abs_tol=1e-5) for name, value in scores.items())
    return {name: before[name] for name in ("teacher_agreement",) if same and name in before}


def chose_checkpoint(folder: RunFolder, weights: Weights, store: Store, how: str | None = None) -> bool:
    record = folder.record
    if not record or record.dev_fingerprint != store.fingerprint or len(record.history) < 2:
        return False
    return (how or record.select_checkpoint) == "best" and weights.path.startswith(folder.path)


def score(session: Session, model: TextModel, weights: Weights, split: Split, notes: list[str]) -> Scored:
    evaluation, task = evaluation_of(session, model, split.store), model.task
    outputs = finite_outputs(session, model, weights, evaluation.batches)
    logits, targets = outputs["logits"], split.store.columns()["label_ids"]
    threshold = session.settings.prediction.predict_threshold
    notes = [*notes, *metrics.model_warnings(task.kind, logits, targets, task.labels, threshold)]
    results = evaluation.score(outputs) | {"global_step": step_of(weights)}
    return Scored(model, weights, split, logits, targets, results, notes)


def finite_outputs(session: Session, model: TextModel, weights: Weights, batches: SortedBatches) -> Batch:
    outputs = session.scorer.outputs(model.network, weights, batches, _OUTPUTS)
    check_finite(outputs["logits"], weights)
    return outputs


def check_finite(logits: np.ndarray, weights: Weights) -> None:
    if not np.isfinite(logits).all():
        raise UserError(f"{weights.path} gives NaN or infinite logits. Use an earlier checkpoint, or train again.")


def _best_of_all(session: Session, store: Store) -> Weights:
    checkpoints, record, metric = session.folder.checkpoints, session.folder.record, session.select_metric
    just_scored = record and session.training and record.dev_fingerprint == store.fingerprint
    known = {scores["global_step"]: scores for scores in record.history} if record and just_scored else {}
    evaluation, history = evaluation_of(session, session.model, store), []
    for step in checkpoints.steps():
        scores = known.get(step) or session.scorer.scores(session.model.network, session.weights_at(step), evaluation)
        history.append({"global_step": step, **scores})
        log.info("Checkpoint %d: %s %.4f", step, metric, history[-1].get(metric, float("nan")))
    if session.workers.is_chief:
        files.write_json(posixpath.join(session.settings.output_dir, "eval_all_results.json"), history)
    best = int((best_of(history, metric) or history[-1])["global_step"])
    log.info("The best is %s", checkpoints.prefix(best))
    return session.weights_at(best)
