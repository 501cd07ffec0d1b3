"""Where a call's model comes from: a released checkpoint, a Hugging Face model, or a run folder."""

import dataclasses
import logging
import os
import re
from dataclasses import dataclass
from typing import Any

from xltune.model.text_model import Backbone, TextModel
from xltune.modeling.checkpoints import Weights, locate, read_checkpoint
from xltune.modeling.checkpoints.tf1 import prefix_of
from xltune.modeling.checkpoints.vocabulary import read_vocabulary
from xltune.modeling.families import FAMILIES
from xltune.modeling.family import UNSCOPED, Family
from xltune.modeling.network import Encoder
from xltune.modeling.objectives.classifier import Head
from xltune.processors import Task, UserError, files, task_named
from xltune.processors.corpus import Kind
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord
from xltune.settings.groups import ModelFlags

log = logging.getLogger("xltune")


@dataclass(frozen=True)
class Origin:
    backbone: Backbone
    weights: Weights | None
    task: Task | None = None  # what its head was trained for, if it says
    head: Head | None = None
    kind: Kind | None = None  # a Hugging Face config may say this much without naming labels
    record: RunRecord | None = None  # of the run or export that it is from
    pooling: str | None = None  # what its config said before the flags, if it is from no run
    hub: dict[str, str] | None = None  # the name and commit of the hub model that it is, or was trained from

    @property
    def head_pooling(self) -> str | None:
        """The pooling that its head was trained on, if that is known."""
        return self.record.model["config"].get("pooling", "family") if self.record else self.pooling

    @property
    def threshold(self) -> float:
        """The one that its run, or the config of its Hugging Face export, states."""
        stated = self.record.threshold if self.record else self.exported.get("predict_threshold", 0.0)
        return 0.0 if isinstance(stated, list) else stated

    @property
    def head_fields(self) -> dict[str, Any]:
        """What its run, or that config, says of its head."""
        if self.record:
            return self.record.model.get("head", {})
        return {"thresholds": stated} if isinstance(stated := self.exported.get("predict_threshold"), list) else {}

    @property
    def exported(self) -> dict[str, Any]:
        """Its Hugging Face config, to which an export adds `predict_threshold` and `reading`."""
        return files.read_stamp(files.join(files.folder_of(self.weights.path), "config.json")) if self.weights else {}


def open_origin(path: str | None, flags: ModelFlags, prompt: str | None = None) -> Origin:
    """The model at `path`, or random weights without one, as the flags modify it.

    `prompt` replaces the one that the model declares. A resumed run gives the one that it began with.
    """
    prefix = prefix_of(path) if path else None
    if flags.model_revision and (not path or prefix or files.exists(os.path.expanduser(path))):
        raise UserError("--model_revision is for an --init_checkpoint that names a hub model. Leave it out.")
    if prefix and (folder := _run_of(prefix)):
        return run_origin(folder, read_checkpoint(prefix), flags)
    if path and not prefix and (folder := RunFolder(path)).record:
        folder = folder.finished or folder
        return run_origin(folder, folder.selected(), flags)
    implied = next(
        (f for f in FAMILIES.values() if getattr(flags, f.config_flag) or getattr(flags, f.vocabulary_flag)), None
    )
    found = locate(
        path,
        config_path=getattr(flags, implied.config_flag) if implied else None,
        vocabulary_path=getattr(flags, implied.vocabulary_flag) if implied else None,
        lower_case=flags.do_lower_case,
        family=implied.name if implied else None,
        revision=flags.model_revision or None,
    )
    trained_length = found.own_pooling.max_length if found.own_pooling.head_path else None
    backbone = Backbone(
        family=FAMILIES[found.config.family],
        config=found.config,
        vocabulary=found.vocabulary,
        tokenizer_class=found.tokenizer_class,
        lower_case=found.lower_case,
        own_pooling=found.own_pooling,
        max_seq_length=trained_length or min(128, found.config.max_length or 128),
        prompt=found.declared.prompt if prompt is None else prompt,
        languages=found.declared.languages,
    )
    kinds: dict[str | None, Kind] = {"regression": "regression", "multi_label_classification": "multilabel"}
    kind = kinds.get(found.problem_type)
    task = _task(kind or "classification", found.labels) if found.labels and len(found.labels) > 1 else None
    backbone = with_flags(backbone, flags)
    summary = getattr(backbone.config, "summary_type", None) if found.config.pooling == "family" else None
    if summary in ("first", "mean") and found.weights and head_scopes(backbone.family, found.weights):
        log.warning(
            "--summary_type=%s covers real tokens only. The original XLNet and Transformers take in the padding, so a "
            "head that they trained gives other logits here.",
            summary,
        )
    return Origin(backbone, found.weights, task, kind=kind, pooling=found.config.pooling, hub=found.hub)


def run_origin(folder: RunFolder, weights: Weights | None, flags: ModelFlags) -> Origin:
    """The checkpoint that a run's finished model was made from stands for that model."""
    if weights and (model_folder := folder.finished_from(weights)):
        folder, weights = model_folder, model_folder.selected()
    assert folder.record
    description = folder.record.model
    model = TextModel.read(folder.path, description) if "task" in description else None
    backbone = model.backbone if model else Backbone.read(folder.path, description)
    for family in FAMILIES.values():
        path = getattr(flags, family.vocabulary_flag)
        if path and not (
            files.exists(path) and read_vocabulary(backbone.family, path).tokens == backbone.tokenizer.tokens
        ):
            raise UserError(
                f"--{family.vocabulary_flag}={path} is not the vocabulary that {folder.path} was trained with. "
                "Leave the flag out: the folder has its own copy."
            )
    if flags.do_lower_case not in (None, backbone.lower_case):
        raise UserError(
            f"{folder.path} was trained with --do_lower_case={str(backbone.lower_case).lower()} (also called "
            "--uncased), and would misread text with the other casing. Leave the flag out."
        )
    task, head = (model.task, model.head) if model else (None, None)
    return Origin(with_flags(backbone, flags), weights, task, head, record=folder.record, hub=folder.record.hub)


def head_scopes(family: Family, weights: Weights) -> list[str]:
    """The scopes of the classifier heads in a checkpoint. BERT's head has none, which counts as `UNSCOPED`."""
    pattern = re.compile(re.escape(family.head_bias).replace(r"\{scope\}", "([^/]+)"))
    return [match[1] if match.groups() else UNSCOPED for name in weights if (match := pattern.fullmatch(name))]


def task_of_head(origin: Origin, labels: tuple[str, ...] | None) -> Task | None:
    """What can be told from a checkpoint's only head, when nothing else says what it predicts."""
    family = origin.backbone.family
    scopes = head_scopes(family, origin.weights) if origin.weights else []
    if len(scopes) != 1 or not origin.weights:
        return None
    (outputs,) = origin.weights.shapes[family.head_names(scopes[0])[1]]
    name = scopes[0].partition("_")[2]
    if not labels and name and (named := task_named(name)) and max(1, len(named.labels)) == outputs:
        return named
    if outputs == 1:
        return _task("regression", (), name)
    if not labels:
        log.warning("%s does not name its labels, so they are numbered. Name them with --labels.", origin.weights.path)
    return _task(origin.kind or "classification", labels or tuple(map(str, range(outputs))), name)


def named_checkpoint(path: str, backbone: Backbone) -> Origin:
    """It may be from another run, which then says how it reads text and in which order it has its labels."""
    if not (prefix := prefix_of(path)):
        raise UserError(f"--predict_ckpt={path} is not a checkpoint. Give a prefix such as out/model.ckpt-1000.")
    if not (folder := _run_of(prefix)):
        return Origin(backbone, read_checkpoint(prefix))
    theirs = run_origin(folder, read_checkpoint(prefix), ModelFlags())
    if theirs.backbone.tokenizer.fingerprint != backbone.tokenizer.fingerprint:
        raise UserError(
            f"--predict_ckpt={path} was trained with another vocabulary, casing or prompt. "
            f"Use --output_dir={folder.path}."
        )
    return dataclasses.replace(theirs, backbone=backbone)


def _run_of(prefix: str) -> RunFolder | None:
    folder = RunFolder(files.folder_of(prefix))
    return folder if folder.record and files.name_of(prefix).startswith("model.ckpt-") else None


def _task(kind: Kind, labels: tuple[str, ...], name: str = "") -> Task:
    return Task.of_kind(name or "custom", kind, labels, pairs=False)


def with_flags(backbone: Backbone, flags: ModelFlags) -> Backbone:
    fields = {} if backbone.is_student else backbone.family.config_fields
    options = {flag for family in FAMILIES.values() for flag in family.config_fields}
    given = {flag: getattr(flags, flag) for flag in sorted(options) if getattr(flags, flag) is not None}
    if idle := [f"--{flag}" for flag in given if flag not in fields]:
        log.warning("%s: no effect on a %s model.", ", ".join(idle), backbone.title)
    changes = {fields[flag]: value for flag, value in given.items() if flag in fields}
    if flags.pooling:
        changes |= _pooling_fields(backbone, changes, flags.pooling)
    length = flags.max_seq_length or backbone.max_seq_length
    if length > (positions := backbone.config.max_length or length):
        raise UserError(
            f"--max_seq_length={length} is above the model's {positions} positions. Use at most that, and "
            "--truncation=window to read longer texts."
        )
    return dataclasses.replace(
        backbone,
        config=dataclasses.replace(backbone.config, **changes),
        max_seq_length=length,
        truncation=flags.truncation or backbone.truncation,
        max_text_length=flags.text_length(length, backbone.max_text_length, backbone.truncation),
    )


def _pooling_fields(backbone: Backbone, changes: dict[str, Any], pooling: str) -> dict[str, Any]:
    """`cls` means the family's own classifier where that reads [CLS], unless the model embeds by the bare vector."""
    config, own = dataclasses.replace(backbone.config, **changes), backbone.own_pooling
    if not isinstance(config, Encoder):
        log.warning("--pooling: no effect on a %s model.", backbone.title)
        return {}
    if pooling == "cls" and own.tokens != "cls" and config.family_pooler.tokens == config.cls_position:
        return {"pooling": "family", "unit_length": False}
    return {"pooling": pooling, "unit_length": own.unit_length or pooling == "product"}


def with_own_pooling(backbone: Backbone) -> Backbone:
    """An encoder as it was made to embed texts. If it states no length, it reads up to 512 tokens."""
    own = backbone.own_pooling
    if own.unsupported:
        raise UserError(
            f"This sentence-transformers model {own.unsupported}, so its embeddings cannot be made here. "
            "It can still be fine-tuned."
        )
    length = own.max_length or 512
    length = min(length, backbone.config.max_length or length)
    return with_flags(backbone, ModelFlags(pooling=own.tokens, max_seq_length=length))
