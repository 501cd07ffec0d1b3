"""Opens the model that a plan names, and selects the checkpoint that answers."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

from xltune.model.opening import Origin, named_checkpoint, open_origin, run_origin, task_of_head, with_flags
from xltune.model.text_model import Backbone
from xltune.modeling.checkpoints import Weights
from xltune.runs.plan.model_source import Description, ModelSource, Selection
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import TOKENISING
from xltune.settings.groups import ModelFlags
from xltune.settings.metric_names import checked_metric


@dataclass(frozen=True)
class Opened:
    origin: Origin  # what training would start from
    selected: Origin | None  # what answers, if the call does not train

    @property
    def description(self) -> Description:
        model = self.selected or self.origin
        return Description(
            defaults=model.backbone.family.defaults,
            run=model.record,
            threshold=model.threshold,
            task=model.task,
            task_of_head=partial(task_of_head, model),
        )


def open_source(source: ModelSource) -> Opened:
    if source.is_own_run:
        folder = RunFolder(str(source.path))
        origin = run_origin(folder, folder.checkpoints.newest(), source.flags)
    else:
        origin = open_origin(source.path, source.flags, source.prompt)
    if not source.selection:
        return Opened(origin, None)
    origin = as_stored(origin, source.flags)
    return Opened(origin, select(source.selection, origin.backbone) or origin)


def as_stored(origin: Origin, flags: ModelFlags) -> Origin:
    """With the length and truncation that a run of format 2 chose, or an export states, unless flags give them."""
    backbone, choice = origin.backbone, origin.record.choice if origin.record else origin.exported.get("reading", {})
    tokenising: dict[str, Any] = {name: getattr(flags, name) for name in TOKENISING}
    tokenising["max_seq_length"] = flags.max_seq_length or choice.get("max_seq_length")
    if choice and flags.truncation in (None, choice["truncation"]):
        backbone = dataclasses.replace(
            backbone, truncation=choice["truncation"], max_text_length=choice.get("max_text_length")
        )
    return dataclasses.replace(origin, backbone=with_flags(backbone, ModelFlags(**tokenising, ngrams=flags.ngrams)))


def select(selection: Selection, backbone: Backbone) -> Origin | None:
    """None if the selection names no checkpoint, and its folder has none."""
    if selection.path:
        named = named_checkpoint(selection.path, backbone)
        flags = dataclasses.replace(selection.flags, model_revision=None)  # that is of --init_checkpoint
        return as_stored(open_origin(selection.path, flags), flags) if named.record else named
    folder = RunFolder(selection.folder)
    weights = None if folder.finished and not (selection.how or selection.metric) else own_checkpoint(selection)
    if finished := folder.finished_from(weights) if weights else folder.finished:
        return dataclasses.replace(run_origin(finished, finished.selected(), ModelFlags()), backbone=backbone)
    return Origin(backbone, weights, record=folder.record) if weights else None


def own_checkpoint(selection: Selection) -> Weights | None:
    """The last or the best of the folder's training checkpoints."""
    folder = RunFolder(selection.folder)
    task = folder.record.task if folder.record else None
    return folder.selected(selection.how, checked_metric(selection.metric, task) if selection.metric and task else None)
