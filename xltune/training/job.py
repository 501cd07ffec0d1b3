"""The one builder of a training job, for fine-tuning, pretraining and distillation."""

import dataclasses
from typing import Any

from xltune.data.batching import Finish, Padding, TrainingBatches
from xltune.data.store import Store
from xltune.model.text_model import Backbone
from xltune.modeling.objectives.classifier import Classifier
from xltune.modeling.protocols import Model
from xltune.processors import UserError
from xltune.settings.groups import TrainingFlags
from xltune.training.engine import Engine
from xltune.training.optimizer import Optimizer, Schedule
from xltune.training.state import Job


def build_job(
    model: Model,
    store: Store,
    flags: TrainingFlags,
    *,
    backbone: Backbone,
    padding: Padding,
    accumulation: int,
    finish: Finish | None = None,
    by_bucket: bool = False,
) -> Job:
    """`flags` has its defaults filled in. An encoder is updated as its original does it, a student by plain Adam."""
    assert flags.train_batch_size and flags.learning_rate is not None and flags.adam_epsilon
    size, family, is_student = flags.train_batch_size, backbone.family, backbone.is_student
    steps = flags.train_steps or max(1, int(len(store) / size * (flags.num_train_epochs or 1)))
    corrects_bias = is_student or (family.corrects_bias_without_decay and not flags.weight_decay)
    if flags.frozen_layers is not None and isinstance(model, Classifier):
        layers = {name: spec.layer for name, spec in model.specs.items() if spec.layer is not None}
        model = dataclasses.replace(model, frozen=frozenset(n for n in layers if layers[n] < flags.frozen_layers))
    if flags.contrastive and isinstance(model, Classifier):
        model = dataclasses.replace(model, contrastive=True)
    optimizer = Optimizer(
        schedule=Schedule(
            peak=flags.learning_rate,
            steps=steps,
            warmup_steps=flags.warmup_steps or int(steps * (flags.warmup_proportion or 0)),
            decay_method=flags.decay_method,
            min_lr_ratio=flags.min_lr_ratio,
            decay_includes_warmup=family.decay_includes_warmup and not is_student,
        ),
        weight_decay=flags.weight_decay or 0.0,
        epsilon=flags.adam_epsilon,
        clip=flags.clip,
        corrects_bias=corrects_bias if flags.adam_bias_correction is None else flags.adam_bias_correction,
        layer_decay_rate=flags.lr_layer_decay_rate,
        layer_decay_mode=flags.lr_layer_decay_mode or "update",
    )
    batches = TrainingBatches(
        store,
        size=size,
        seed=flags.seed,
        padding=padding,
        finish=finish,
        by_bucket=by_bucket,
        in_twos=bool(flags.contrastive),
    )
    return Job(model=model, optimizer=optimizer, batches=batches, seed=flags.seed, accumulation=accumulation)


def check_batch(flag: str, size: int, engine: Engine, accumulation: int) -> None:
    replicas = engine.local_replicas * engine.workers.share.count
    if size % (parts := replicas * accumulation):
        raise UserError(
            f"--{flag}={size} cannot be divided among {replicas} device(s) and --grad_accum_steps={accumulation}. "
            f"It is the whole batch of one update: use a multiple of {parts}, such as {-(-size // parts) * parts}."
        )


def as_identity(flags: Any, *, without: tuple[str, ...]) -> dict[str, Any]:
    """A group's flags, as what a call must share with a run to continue it."""
    return {f"--{name}": value for name, value in dataclasses.asdict(flags).items() if name not in without}
