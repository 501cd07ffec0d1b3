"""`--do_train`: fine-tuning."""

import dataclasses
import logging
from dataclasses import dataclass

import numpy as np

from xltune.data.cache import Split
from xltune.data.store import Store
from xltune.linear.probe import fit_probe, frozen_vectors
from xltune.linear.solver import Linear, spread_of
from xltune.model.calibrated import as_trained
from xltune.model.legibility import vocabulary_warnings
from xltune.model.opening import Origin
from xltune.model.selection import select
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.model.warm_start import head_sources, starting_weights, with_label_odds
from xltune.modeling.checkpoints import Weights
from xltune.processors import UserError, data_warnings, files, first_examples
from xltune.runs.plan.call_plan import Plan
from xltune.runs.plan.known_task import check_trainable
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import TOKENISING, RunRecord, read_record
from xltune.runs.saved_steps import fingerprint_of
from xltune.runs.seen_rows import rows_trained_on
from xltune.runs.texts import Texts
from xltune.runs.trained_rows import read_trained_rows, row_digests, write_trained_rows
from xltune.settings.groups import TrainingFlags
from xltune.settings.metric_names import checked_metric
from xltune.training.engine import Engine
from xltune.training.evaluation import evaluation_of
from xltune.training.fit import Run, fit
from xltune.training.job import as_identity, build_job, check_batch
from xltune.training.scorer import Evaluation, Scorer
from xltune.training.splits import Splits
from xltune.training.state import Job
from xltune.training.weighting import example_weights

log = logging.getLogger("xltune")


@dataclass(frozen=True, kw_only=True)
class Training:
    """Fine-tuning that is checked and ready to start."""

    model: TextModel
    job: Job
    texts: Texts
    split: Split
    dev: Split | None
    evaluation: Evaluation | None
    select_metric: str

    def changes(self, run: RunRecord | None) -> bool:
        """Whether it starts a run, or lengthens this one."""
        return not run or self.job.optimizer.schedule.steps > run.steps


def prepare_training(
    plan: Plan, model: TextModel, splits: Splits, engine: Engine, scorer: Scorer, *, wants_scores: bool
) -> Training:
    flags, control, task = plan.fine_tuning, plan.settings.control, model.task
    if model.backbone.is_student:
        raise UserError(
            "--do_train is for BERT and XLNet and their relatives. "
            "A student is trained by --do_distill, in its teacher's folder."
        )
    check_batch("train_batch_size", flags.train_batch_size or 1, engine, control.grad_accum_steps)
    if flags.class_weights and not task.rules.has_labels:
        raise UserError("--class_weights needs classes, but the task is regression. Use --weight_column.")
    check_trainable(task)
    if plan.selection.path and files.exists(f"{plan.selection.path}.index"):
        _selected(plan, model)  # refuses a checkpoint of another kind before training, not after
    metric, split = checked_metric(control.select_metric, task), splits.for_training()
    weights = example_weights(split.store.columns(), task, balanced=bool(flags.class_weights))
    if flags.probe_rows and not task.rules.has_labels:
        scale, offset = spread_of(split.store.columns()["label_ids"])
        model = dataclasses.replace(model, head=dataclasses.replace(model.head, scale=scale, offsets=(offset,)))
    job = build_job(
        model.network,
        split.store,
        flags,
        backbone=model.backbone,
        padding=scorer.padding(model.backbone),
        accumulation=control.grad_accum_steps,
        finish=lambda batch, rows, _: batch.update(weight=weights[rows]),
    )
    dev = evaluation = None
    if control.judges_checkpoints or plan.settings.calibrates or (wants_scores and splits.texts.has("dev")):
        dev = splits.dev()
        evaluation = evaluation_of(model, dev.store, plan.settings.prediction.predict_threshold, scorer)
    return Training(
        model=model, job=job, texts=splits.texts, split=split, dev=dev, evaluation=evaluation, select_metric=metric
    )


def train(plan: Plan, training: Training, origin: Origin, engine: Engine, scorer: Scorer) -> tuple[Trained, bool]:
    """The checkpoint that later stages use, and whether the run is finished."""
    model, texts, store, folder = (
        training.model,
        training.texts,
        training.split.store,
        RunFolder(plan.settings.model_dir),
    )
    description, earlier = model.describe(), folder.record
    identity = {
        "training data": store.fingerprint,
        "labels": model.task.labels,
        "model": {key: value for key, value in description.items() if key != "task"},
        **as_identity(plan.fine_tuning, without=("train_steps", "num_train_epochs")),
    }
    if plan.settings.model.names_model or not earlier:
        identity["starting weights"] = fingerprint_of(origin.weights) if origin.weights else "random"
    record = RunRecord(
        model=description,
        hub=origin.hub,
        flags=dict(plan.run_flags),
        columns=texts.columns,
        held_out=texts.held_out or (earlier.held_out if earlier else None),
        identity=identity,
        select_metric=training.select_metric,
    )

    def start() -> Weights:
        _warn(plan, training, origin)
        head = head_sources(model, origin, training=True)
        weights = starting_weights(model.network.specs, origin.weights, plan.fine_tuning.seed, head)
        if plan.fine_tuning.probe_rows:
            return _with_probe(weights, model, store, plan.fine_tuning, scorer, has_head=bool(head))
        if model.task.rules.several_labels and not head:
            return with_label_odds(weights, model.head.bias, store.columns()["label_ids"])
        return weights

    def write_rows() -> None:
        if not earlier or read_trained_rows(folder.path) is None:
            write_trained_rows(
                folder.path, np.concatenate([rows_trained_on(origin.weights), row_digests(training.split)])
            )

    run = Run("Training", training.job, model.backbone, record, start, training.evaluation, write_rows)
    finished = fit(run, folder, plan.settings.control, engine, scorer)
    selected = _selected(plan, model)
    return as_trained(model, selected, plan.settings.prediction.predict_threshold), finished


def _with_probe(
    start: Weights, model: TextModel, store: Store, flags: TrainingFlags, scorer: Scorer, *, has_head: bool
) -> Weights:
    """From a head that already fits, the first steps refine the encoder, not distort it (Kumar et al. 2022).

    A head of labels that was carried over is corrected, and not replaced.
    """
    task, head, rows = model.task, model.head, store.sampled_rows(flags.probe_rows or len(store), flags.seed)
    weights = example_weights(store.columns(), task, balanced=bool(flags.class_weights))[rows]
    sample = store.subset(rows)
    vectors = frozen_vectors(model.backbone, start, sample, scorer, pairs=task.pairs)
    own = Linear(start[head.kernel].T if head.transposed else start[head.kernel], start[head.bias])
    probe = fit_probe(vectors, sample.columns()["label_ids"], task, weights, own if has_head and task.labels else None)
    kernel, bias = probe.kernel / head.scale, (probe.bias - np.array(head.offsets or 0)) / head.scale
    fitted = {head.kernel: kernel.T if head.transposed else kernel, head.bias: bias}
    return Weights(
        start.path, start.shapes, lambda name: fitted[name].astype(np.float32) if name in fitted else start[name]
    )


def _selected(plan: Plan, model: TextModel) -> Origin:
    selected = select(plan.selection, model.backbone)
    assert selected
    if any(getattr(selected.backbone, name) != getattr(model.backbone, name) for name in TOKENISING):
        raise UserError(
            f"--predict_ckpt={plan.selection.path} reads text with another length or truncation than this "
            "run. Use it in a call without --do_train."
        )
    return selected


def _warn(plan: Plan, training: Training, origin: Origin) -> None:
    """What the user should hear when a run starts, but not each time that it resumes."""
    if training.split.examples:
        corpus = training.texts.corpus(*(("train", "dev") if training.evaluation else ("train",)))
        for example in first_examples(corpus, "train"):
            log.info("Read as %s", ", ".join(f"{name} {value!r}" for name, value in example.items()))
        for warning in data_warnings(corpus, standardises_scores=bool(plan.fine_tuning.probe_rows)):
            log.warning(warning)
    backbone, pretrained, flags = training.model.backbone, plan.settings.pretrained_dir, plan.fine_tuning
    for warning in vocabulary_warnings(backbone, training.split.store, "train"):
        log.warning(warning)
    if (share := np.mean(training.split.full_lengths > backbone.record_length)) >= 0.005:
        limit = f"{backbone.length_flag}={backbone.record_length}"
        log.info("%.0f%% of the training examples are cut to %s", 100 * share, limit)
    source = files.folder_of(origin.weights.path) if origin.weights else ""
    if read_record(pretrained) and len(files.distinct([source, pretrained])) > 1:
        log.warning("Training does not start from %s. For that, give it as --init_checkpoint.", pretrained)
    if (
        origin.record
        and (origin.record.calibration or origin.head_fields.get("ngrams"))
        and not plan.settings.calibrates
    ):
        log.warning("The calibration and n-grams of %s are not carried over. Add --calibrate --ngrams.", source)
    if flags.lr_layer_decay_rate != 1 and flags.lr_layer_decay_mode == "gradient":
        log.warning(
            "As in the original XLNet, --lr_layer_decay_rate scales gradients, which Adam nearly cancels. For a true "
            "rate per layer, add --lr_layer_decay_mode=update."
        )
