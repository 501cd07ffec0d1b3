"""Fits a checkpoint's weights to a model. Whatever does not fit is an error, or is said to be new."""

import logging
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from xltune.model.opening import Origin, head_scopes
from xltune.model.text_model import TextModel
from xltune.modeling.checkpoints import Weights
from xltune.modeling.specs import Specs
from xltune.processors import UserError
from xltune.processors.errors import listed

log = logging.getLogger("xltune")
Sources = dict[str, Callable[[], np.ndarray]]
_NEW = -1  # the place in a checkpoint's head of a label that it lacks
_TRAINING_STATE = ("/Adam", "/Adam_1", "/adam_m", "/adam_v", "_power", "global_step")


def starting_weights(specs: Specs, checkpoint: Weights | None, seed: int, head: Sources | None = None) -> Weights:
    """The weights to train from. `head` holds those of the classifier, if the checkpoint's can be kept."""
    sources = _matching(specs, checkpoint, training=True) if checkpoint else {}
    if head is not None:
        sources = {name: read for name, read in sources.items() if specs[name].role != "classifier"} | head
    new = [name for name in specs if name not in sources]
    if checkpoint:
        log.info("Loaded %d of %d weights from %s; new: %s", len(sources), len(specs), checkpoint.path, _scopes(new))
    else:
        log.info("No --init_checkpoint: all %d weights start at random", len(specs))
    sources |= {name: partial(specs[name].draw, name, seed) for name in new}
    return _weights(checkpoint.path if checkpoint else "random weights", specs, sources)


def with_values(weights: Weights, values: Mapping[str, np.ndarray]) -> Weights:
    """The weights with these added, or in place of those of the same names."""
    shapes = weights.shapes | {name: value.shape for name, value in values.items()}
    changed = Weights(
        weights.path, shapes, lambda name: values[name].astype(np.float32) if name in values else weights[name]
    )
    changed.key = uuid.uuid4().hex
    return changed


def trained_weights(model: TextModel, origin: Origin) -> Weights:
    """The weights to predict with. A head that was never trained would give noise, and is refused."""
    checkpoint, head = origin.weights, head_sources(model, origin, training=False)
    if not checkpoint or not head:
        raise no_trained_head(origin, f" {model.head.kernel} with {model.head.outputs} output(s)")
    encoder = {name: spec for name, spec in model.network.specs.items() if name not in head}
    sources = _matching(encoder, checkpoint, training=False) | head
    weights = _weights(checkpoint.path, model.network.specs, sources)
    if "global_step" in checkpoint:
        sources["global_step"], weights.shapes["global_step"] = partial(checkpoint.__getitem__, "global_step"), ()
    return weights


def encoder_weights(specs: Specs, checkpoint: Weights) -> Weights:
    """The weights of a model without a head, all of which the checkpoint must have."""
    return _weights(checkpoint.path, specs, _matching(specs, checkpoint, training=False))


def no_trained_head(origin: Origin, wanted: str = "") -> UserError:
    checkpoint, family = origin.weights, origin.backbone.family
    remedy = "Add --do_train, or give the folder of a fine-tuned run."
    if checkpoint and (biases := [family.head_names(scope)[1] for scope in head_scopes(family, checkpoint)]):
        heads = " and ".join(f"{name} with {checkpoint.shapes[name][0]}" for name in biases)
        wanted, remedy = wanted or " for this call", f"It has {heads}: check --task_name and --cls_scope. {remedy}"
    source = checkpoint.path if checkpoint else "A model of random weights"
    return UserError(f"{source} has no trained head{wanted}, so its answers would be noise. {remedy}")


def check_complete(specs: Specs, checkpoint: Weights) -> None:
    _matching(specs, checkpoint, training=False)


def head_sources(model: TextModel, origin: Origin, *, training: bool) -> Sources:
    """The checkpoint's head, with its outputs in the order of the model's labels. Empty if it has none that fits.

    For training, the labels that it shares with the model are enough. A new one starts at the mean of those, and so
    is not predicted until it has been learnt.
    """
    checkpoint, family, head, task = origin.weights, model.backbone.family, model.head, model.task
    theirs, axis = origin.task.labels if origin.task else task.labels, 0 if head.transposed else 1
    outputs = max(1, len(theirs)) if training else head.outputs
    width = model.backbone.config.width
    shapes = ((outputs, width) if head.transposed else (width, outputs), (outputs,))
    candidates = [*((h.kernel, h.bias) for h in (origin.head, head) if h), family.head_names()]
    names = next(
        (pair for pair in candidates if checkpoint and tuple(map(checkpoint.shapes.get, pair)) == shapes), None
    )
    if not checkpoint or not names or (origin.task and origin.task.kind != task.kind):
        return {}
    if origin.head_pooling not in (None, getattr(model.backbone.config, "pooling", "family")):
        if training:
            log.info("The head of %s was trained with another --pooling, so it is not kept.", checkpoint.path)
            return {}
        raise UserError(
            f"The head of {checkpoint.path} was trained with another --pooling, so its answers would be noise. "
            "Leave the flag out, or train with it in a new folder."
        )
    places = _places_by_name(theirs, task.labels) if theirs != task.labels else list(range(head.outputs))
    if training and theirs != task.labels:
        log.info(_what_is_kept(checkpoint.path, theirs, task.labels, places))
    elif _NEW in places:
        pairs = ", ".join(f"{old} as {new}" for old, new in zip(theirs, task.labels, strict=True))
        log.warning("The model's labels are not the data's, and are matched by position: %s.", pairs)
        places = list(range(head.outputs))
    if set(places) == {_NEW}:
        return {}

    def rearranged(values: np.ndarray, axis: int) -> np.ndarray:
        return np.concatenate([values, values.mean(axis, keepdims=True)], axis).take(places, axis)

    # A head that learnt standardised scores is taken over at their real size. A calibration of labels is left behind.
    stored = origin.head_fields if training and not task.labels else {}
    scale, offsets = stored.get("scale", 1.0), np.array(stored.get("offsets") or 0, np.float32)
    return {
        head.kernel: lambda: rearranged(checkpoint[names[0]], axis) * scale,
        head.bias: lambda: rearranged(checkpoint[names[1]], 0) * scale + offsets,
    }


def _places_by_name(theirs: Sequence[str], ours: Sequence[str]) -> list[int]:
    places = {label.casefold(): place for place, label in enumerate(theirs)} | {
        name: n for n, name in enumerate(theirs)
    }
    return [places.get(label, places.get(label.casefold(), _NEW)) for label in ours]


def _what_is_kept(path: str, theirs: Sequence[str], ours: Sequence[str], places: Sequence[int]) -> str:
    new = [label for label, place in zip(ours, places, strict=True) if place == _NEW]
    gone = [label for place, label in enumerate(theirs) if place not in places]
    changes = "".join(f" {title}: {listed(labels)}." for title, labels in (("New", new), ("Dropped", gone)) if labels)
    return f"Kept the head of {path} for {len(ours) - len(new):,} of the {len(ours):,} labels, by their names.{changes}"


def _matching(specs: Specs, checkpoint: Weights, *, training: bool) -> Sources:
    fits = {name for name, spec in specs.items() if checkpoint.shapes.get(name) == spec.shape}
    if wrong := [name for name in specs if name not in fits and not (training and specs[name].may_be_new)]:
        rows = [
            f"  {name}: the model needs {list(specs[name].shape)}, the checkpoint has "
            + (str(list(checkpoint.shapes[name])) if name in checkpoint else "none")
            for name in wrong[:8]
        ]
        spare = [name for name in checkpoint if name not in specs and not name.endswith(_TRAINING_STATE)]
        rows += [f"  and {len(wrong) - 8} more"] * (len(wrong) > 8)
        rows += [f"  in the checkpoint only: {', '.join(spare[:6])}{', ...' * (len(spare) > 6)}"] * bool(spare)
        table = "\n".join(rows)
        raise UserError(
            f"{checkpoint.path} does not fit the model:\n{table}\nUse the config and flags it was made with."
        )
    top = max(spec.layer or 0 for spec in specs.values())
    one_layer_up = (name.replace(f"layer_{top}/", f"layer_{top + 1}/", 1) for name in specs if specs[name].layer == top)
    if unused := [name for name in one_layer_up if name in checkpoint and name not in specs]:
        log.warning("%s has more layers than the config. Unused: %s and others.", checkpoint.path, unused[0])
    return {name: partial(checkpoint.__getitem__, name) for name in fits}


def _weights(path: str, specs: Specs, sources: Sources) -> Weights:
    return Weights(path, {name: spec.shape for name, spec in specs.items()}, lambda name: sources[name]())


def _scopes(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(name.rpartition("/")[0] or name for name in names)) or "none"
