"""`run.json`: what a folder records of its run. Reading it needs no TensorFlow."""

import dataclasses
import importlib.metadata
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xltune.predictor.decision import Rule
from xltune.predictor.familiarity import Familiarity
from xltune.predictor.table_model import TableModel
from xltune.processors import Task, UserError, files
from xltune.settings.parsing import FLAGS

FORMAT = 4
RECORD = "run.json"
AUTO = "auto.json"  # the flags that --auto chose
MODEL = "model"  # the folder of a run's finished model
NGRAMS = "ngrams.npz"  # of format 2
MANIFEST = "manifest.json"  # the record of a dump
TOKENISING = ("max_seq_length", "truncation", "max_text_length")  # the flags that decide a text's tokens
_CHECKPOINT_FILE = re.compile(r"model\.ckpt-(\d+)\.(index|meta|data-\d{5}-of-\d{5})")
STUDENT_FOLDER = re.compile(rf"student(-({'|'.join(FLAGS['student'].choices)})(-\d+)?)?")


@dataclass(kw_only=True)
class RunRecord:
    format: int = FORMAT
    versions: dict[str, str] = field(default_factory=dict)
    model: dict[str, Any]
    hub: dict[str, str] | None = None  # the name and commit of the hub model that the run began with
    flags: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    held_out: str | None = None  # a fingerprint of the texts that were kept out of training
    identity: dict[str, Any] = field(default_factory=dict)  # what a call must share with this run to continue it
    steps: int = 0
    warmup_steps: int = 0
    moments_from: int = 0  # the step at which a finished run of --compact was extended, with new moments
    select_checkpoint: str = "last"
    select_metric: str = "eval_loss"
    dev_fingerprint: str | None = None
    history: list[dict[str, float]] = field(default_factory=list)  # dev scores, each with its global_step
    best: dict[str, Any] | None = None
    train_loss: list[list[float]] = field(default_factory=list)  # step, mean loss since the point before
    results: dict[str, Any] = field(default_factory=dict)  # by path, the fingerprint and step of the model that made it
    needs_finishing: bool = False  # its checkpoint's logits are of the wrong size until `model/` is written

    # Of a finished model or an export.
    fingerprint: str | None = None  # of all that decides an answer
    decision: dict[str, Any] = field(default_factory=dict)  # the fields of its `Rule`
    table_sha256: str | None = None  # of the file with its feature columns and further targets
    copy_of: str | None = None  # the fingerprint of the training checkpoint that its weights are from
    chosen_on: str | None = None  # that of the dev rows, if they picked the checkpoint
    made_from: str | None = None  # that of everything else that went into it
    ngram_share: float = 0.0  # what its n-grams' logits were multiplied by
    worth: dict[str, Any] = field(default_factory=dict)  # the scores of its text, its feature columns and both

    # Format 2 kept these in the run's own record.
    calibration: dict[str, Any] = field(default_factory=dict)  # changes to the head of one checkpoint
    choice: dict[str, Any] = field(default_factory=dict)  # the step and the tokenising that a later call settled on

    @property
    def threshold(self) -> float:
        return self.flags.get("predict_threshold", 0.0)

    @property
    def is_finished_model(self) -> bool:
        """A run's `model/`, or an export. Neither can be resumed, so it has nothing that a call must share with it."""
        return not self.identity

    @property
    def is_distilled(self) -> bool:
        return "teacher" in self.identity

    @property
    def task(self) -> Task | None:
        """None for a run that only pretrained."""
        return stored_task(self.model) if self.model.get("task") else None


def stored_task(description: Mapping[str, Any]) -> Task:
    """The task in the description of a model, as a run or a dump stores it."""
    return Task(**description["task"] | {"labels": tuple(description["task"]["labels"])})


def text_columns(columns: Mapping[str, Any]) -> list[list[str]]:
    """From a run's `columns`: the names of those that are joined into the text, and into a pair's second text."""
    named = (columns[role] for role in ("text", "text_b") if role in columns)
    return [[*map(str, names if isinstance(names, list) else [names])] for names in named]


def answers_fingerprint(
    of_logits: str, threshold: float, rule: Rule, familiarity: Familiarity | None, table: TableModel | None
) -> str:
    """Stands for all that decides a model's answers."""
    decision = [threshold, rule.describe(), familiarity and familiarity.fingerprint]
    decision += [table.fingerprint] if table else []
    return files.fingerprint(of_logits, decision) if any(decision) else of_logits


def read_record(folder: str) -> RunRecord | None:
    """Without a checkpoint there is no run yet, whatever an attempt that failed early left behind."""
    path = files.join(folder, RECORD)
    if not (steps := checkpoint_steps(folder)) or not files.exists(path):
        return None
    content = files.read_json(path)
    check_format(content, path)
    if "model" not in content:
        raise UserError(f"{path} is damaged: it names no model. Restore or delete it.")
    known = {item.name for item in dataclasses.fields(RunRecord)}
    record = RunRecord(**{key: value for key, value in content.items() if key in known - {"format"}})
    if record.choice and (record.choice["newest"] < steps[-1] or record.choice["step"] not in steps):
        record.choice = {}  # the run has trained since, or the checkpoint is gone
    return record


def has_lost_its_record(folder: str) -> bool:
    """Whether xltune trained the checkpoints, and run.json is gone. Only xltune puts the casing in a config."""
    if not checkpoint_steps(folder) or files.file_in(folder, RECORD):
        return False
    configs = [name for name in files.names_in(folder) if name.endswith("config.json")]
    return any("do_lower_case" in files.read_stamp(files.join(folder, name)) for name in configs)


def check_format(content: Mapping[str, Any], path: str) -> None:
    if not isinstance(content.get("format"), int):
        raise UserError(f"{path} was not written by xltune. Use another folder.")
    if content["format"] > FORMAT:
        raise UserError(f"{path} has format {content['format']}, from a later xltune. Upgrade to open it.")


def checkpoint_files(folder: str) -> list[tuple[int, str]]:
    """The step and the suffix of each `model.ckpt-N` file."""
    return [(int(match[1]), match[2]) for name in files.names_in(folder) if (match := _CHECKPOINT_FILE.fullmatch(name))]


def checkpoint_steps(folder: str) -> list[int]:
    """The index is renamed into place last, so a checkpoint without one does not count."""
    return sorted(step for step, suffix in checkpoint_files(folder) if suffix == "index")


def own_version() -> str:
    try:
        return importlib.metadata.version("xltune")
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def versions() -> dict[str, str]:
    return {"xltune": own_version(), "tensorflow": sys.modules["tensorflow"].__version__}
