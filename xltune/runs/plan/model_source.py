"""Which model a call opens, and what its plan needs to hear of that model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from xltune.processors import Task, UserError
from xltune.runs.plan.stored import Stored
from xltune.runs.run_record import RunRecord
from xltune.settings.groups import ModelFlags
from xltune.settings.parsing import Settings


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which checkpoint answers: the one at `path`, or else one of the folder's own."""

    folder: str
    path: str | None = None
    how: str | None = None  # last or best; None: as the run was set up
    metric: str | None = None
    flags: ModelFlags = field(default_factory=ModelFlags)  # they override how the checkpoint's run reads text


@dataclass(frozen=True, kw_only=True)
class ModelSource:
    path: str | None  # None: random weights
    flags: ModelFlags
    is_own_run: bool = False
    prompt: str | None = None  # that of the run which the call resumes; None: as the model declares
    selection: Selection | None = None  # None: the call trains, and selects afterwards


@dataclass(frozen=True, kw_only=True)
class Description:
    """An opened checkpoint, without its weights."""

    defaults: Mapping[str, Any] = field(default_factory=dict)  # of flags, by its family
    run: RunRecord | None = None  # the run or export that it is from
    threshold: float = 0.0
    task: Task | None = None  # what it says that its head was trained for
    task_of_head: Callable[[tuple[str, ...] | None], Task | None] = lambda labels: None  # what the head's shape shows


def choose_selection(settings: Settings) -> Selection:
    """From the flags as they were given: what the folder has chosen holds unless one of them says otherwise."""
    control = settings.control
    return Selection(
        folder=settings.model_dir,
        path=settings.prediction.predict_ckpt,
        how=control.select_checkpoint,
        metric=control.select_metric,
        flags=settings.model,
    )


def uses_own_run(settings: Settings, stored: Stored) -> bool:
    """The folder's own run is the model, unless the call starts one from a model that it names."""
    return bool(stored.run) and not (settings.starts_training and settings.model.names_model)


def choose_source(settings: Settings, stored: Stored, selection: Selection) -> ModelSource:
    flags, before_training = settings.model, None if settings.stages.do_train else selection
    if uses_own_run(settings, stored):
        return ModelSource(path=settings.model_dir, flags=flags, is_own_run=True, selection=before_training)
    path = flags.init_checkpoint or _implied_checkpoint(settings, stored)
    if not path and not flags.names_model:
        remedy = "Check that name, or train there with --auto, or with --init_checkpoint and --do_train"
        if stored.student:
            remedy = f"For its student, use --output_dir={stored.student}"
        raise UserError(f"There is no model: {settings.model_dir} holds no checkpoint. {remedy}.")
    began_with = next((run.hub for run in (stored.run, stored.pretraining) if run and run.hub), None)
    if began_with and began_with["name"] == path and not flags.model_revision:  # the hub's main may have moved on
        flags = replace(flags, model_revision=began_with["commit"])
    resumed = (stored.pretraining if settings.stages.do_pretrain else None) or stored.run
    prompt = resumed.model.get("prompt", "") if resumed else None
    return ModelSource(path=path, flags=flags, prompt=prompt, selection=before_training)


def _implied_checkpoint(settings: Settings, stored: Stored) -> str | None:
    if settings.starts_training and settings.model.names_model:
        return None  # a config alone asks for random weights
    if settings.prediction.predict_ckpt and not settings.starts_training:
        return settings.prediction.predict_ckpt
    if stored.has_checkpoints:
        return settings.model_dir
    return settings.pretrained_dir if stored.pretraining else None
