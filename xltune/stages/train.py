"""`--do_train`: fine-tuning."""

import logging
import posixpath

import numpy as np

from data.batching import Finish, TrainingBatches
from data.store import Batch, Store
from modeling.checkpoints import Weights
from processors import Task, UserError, data_warnings, files
from xltune.families import Family
from xltune.model.opening import Origin
from xltune.model.warm_start import head_sources, starting_weights, with_label_odds
from xltune.plan.recall import as_identity, continued_flags, run_flags
from xltune.results.dump import warn_if_behind
from xltune.session import Session
from xltune.settings.groups import TrainingFlags
from xltune.settings.parsing import build_settings, over
from xltune.stages.evaluate import evaluation_of
from xltune.storage.checkpoints import fingerprint_of
from xltune.storage.run_folder import RunFolder, RunRecord
from xltune.training.fit import Plan, check_batch, fit, selects_best
from xltune.training.optimizer import Optimizer, Schedule
from xltune.training.state import Job

log = logging.getLogger("xltune")


def check(session: Session) -> None:
    if session.backbone.is_student:
        raise UserError(
            "--do_train is for BERT and XLNet. A student is trained by --do_distill, in its teacher's folder."
        )
    flags, control, task = _flags(session), session.settings.control, session.model.task
    check_batch("train_batch_size", flags.train_batch_size or 1, session.engine, control.grad_accum_steps)
    if flags.class_weights and task.kind == "regression":
        raise UserError("--class_weights needs classes, but the task is regression. Use --weight_column.")
    if task.kind == "classification" and len(task.labels) < 2:
        raise UserError(f"The training data has one label, '{task.labels[0]}'. Check --label_column, or give --labels.")
    _ = session.select_metric
    session.padding(session.backbone).check(session.splits.train.store)
    if _evaluates(session):
        session.padding(session.backbone).check(session.splits.dev.store)


def changes_model(session: Session) -> bool:
    """Whether the call starts a run, or lengthens the folder's."""
    if not session.training:
        return False
    schedule = optimizer_for(_flags(session), session.backbone.family, len(session.splits.train.store)).schedule
    return not session.folder.record or schedule.steps > session.folder.record.steps


def train(session: Session) -> bool:
    """True if the run is finished."""
    settings, model, flags, split = session.settings, session.model, _flags(session), session.splits.train
    origin, store, size = session.origin, split.store, flags.train_batch_size or 1
    if settings.stages.do_pretrain:
        origin = Origin(model.backbone, RunFolder(settings.pretrained_dir).selected())
    job = Job(
        model=model.network,
        optimizer=optimizer_for(flags, model.backbone.family, len(store)),
        batches=TrainingBatches(
            store,
            size=size,
            seed=flags.seed,
            padding=session.padding(model.backbone),
            finish=_weigh(store, model.task, flags),
        ),
        seed=flags.seed,
        accumulation=settings.control.grad_accum_steps,
    )
    description = model.describe()
    identity = {
        "training data": store.fingerprint,
        "labels": model.task.labels,
        "model": {key: value for key, value in description.items() if key != "task"},
        **as_identity(flags, without=("train_steps", "num_train_epochs")),
    }
    earlier = session.folder.record
    if settings.model.names_model or not earlier:
        identity["starting weights"] = fingerprint_of(origin.weights) if origin.weights else "random"
    record = RunRecord(
        model=description,
        flags=continued_flags(earlier.flags, settings) if earlier else run_flags(settings.given),
        columns=session.inputs.columns,
        held_out=session.inputs.held_out or (earlier.held_out if earlier else None),
        identity=identity,
        select_metric=session.select_metric,
    )

    def start() -> Weights:
        _warn(session, flags, origin)
        head = head_sources(model, origin, training=True)
        weights = starting_weights(model.network.specs, origin.weights, flags.seed, head)
        if model.task.kind == "multilabel" and not head:
            return with_label_odds(weights, model.head.bias, store.columns()["label_ids"])
        return weights

    evaluation = evaluation_of(session, model, session.splits.dev.store) if _evaluates(session) else None
    plan = Plan(title="Training", job=job, backbone=model.backbone, record=record, start=start, evaluation=evaluation)
    finished = fit(plan, session.folder, settings.control, session.engine, session.scorer)
    session.written["Checkpoints"] = session.folder.path
    if not (settings.stages.do_dump or settings.stages.do_distill):
        warn_if_behind(settings.result_dir, session.folder)
    return finished


def optimizer_for(flags: TrainingFlags, family: Family, examples: int) -> Optimizer:
    """`flags` has the family's defaults filled in."""
    assert flags.learning_rate is not None and flags.weight_decay is not None and flags.adam_epsilon
    steps = flags.train_steps or max(1, int(examples / (flags.train_batch_size or 1) * (flags.num_train_epochs or 1)))
    return Optimizer(
        schedule=Schedule(
            peak=flags.learning_rate,
            steps=steps,
            warmup_steps=flags.warmup_steps or int(steps * (flags.warmup_proportion or 0)),
            decay_method=flags.decay_method,
            min_lr_ratio=flags.min_lr_ratio,
            decay_includes_warmup=family.decay_includes_warmup,
        ),
        weight_decay=flags.weight_decay,
        epsilon=flags.adam_epsilon,
        clip=flags.clip,
        corrects_bias=family.corrects_bias_without_decay and flags.weight_decay == 0,
        layer_decay_rate=flags.lr_layer_decay_rate,
        layer_decay_mode=str(flags.lr_layer_decay_mode),
    )


def example_weights(columns: Batch, task: Task, *, balanced: bool) -> np.ndarray:
    """Weights with a mean of 1, so that the loss keeps its scale. Several labels count by their mean rarity."""
    weights, labels = columns["weight"].astype(np.float64), columns["label_ids"]
    if balanced and task.kind == "multilabel":
        rarity, count = 1 / np.maximum(weights @ labels, 1e-30), labels.sum(1)
        weights *= np.where(
            count > 0, labels @ rarity / np.maximum(count, 1), 1 / max(weights[count == 0].sum(), 1e-30)
        )
    elif balanced:
        weights /= np.maximum(np.bincount(labels, weights), 1e-30)[labels]
    if not weights.any():
        raise UserError("Every training example has the weight 0, so there is nothing to learn from.")
    return (weights / weights.mean()).astype(np.float32)


def _flags(session: Session) -> TrainingFlags:
    return build_settings(over(session.settings.given, session.backbone.family.defaults)).training


def _evaluates(session: Session) -> bool:
    control = session.settings.control
    judged = selects_best(control) or control.early_stopping_patience > 0
    return judged or (session.settings.stages.do_eval and session.inputs.has("dev"))


def _weigh(store: Store, task: Task, flags: TrainingFlags) -> Finish:
    weights = example_weights(store.columns(), task, balanced=bool(flags.class_weights))
    return lambda batch, rows, _: batch.update(weight=weights[rows])


def _warn(session: Session, flags: TrainingFlags, origin: Origin) -> None:
    split = session.splits.train
    if split.examples:
        for warning in data_warnings(session.inputs.corpus("train", *["dev"] * _evaluates(session))):
            log.warning(warning)
    length, pretrained = session.backbone.max_seq_length, RunFolder(session.settings.pretrained_dir)
    if (share := np.mean(split.full_lengths > length)) >= 0.005:
        log.info("%.0f%% of the training examples are cut to --max_seq_length=%d", 100 * share, length)
    source = posixpath.dirname(origin.weights.path) if origin.weights else ""
    if pretrained.record and len(files.distinct([source, pretrained.path])) > 1:
        log.warning("Training does not start from %s. For that, give it as --init_checkpoint.", pretrained.path)
    if flags.lr_layer_decay_rate != 1 and flags.lr_layer_decay_mode == "gradient":
        log.warning(
            "As in the original XLNet, --lr_layer_decay_rate scales gradients, which Adam nearly cancels. For a true "
            "rate per layer, add --lr_layer_decay_mode=update."
        )
