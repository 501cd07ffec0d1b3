"""A run folder: `run.json`, the checkpoints, and the lock that keeps a second run out."""

import contextlib
import dataclasses
import logging
import os
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import filelock

from modeling.checkpoints import Weights
from processors import UserError, files
from xltune.evaluation.metrics import lower_is_better
from xltune.storage.checkpoints import Checkpoints

log = logging.getLogger("xltune")
FORMAT = 1
LOCK = ".lock"


@dataclass(kw_only=True)
class RunRecord:
    """The content of `run.json`."""

    format: int = FORMAT
    versions: dict[str, str] = field(default_factory=dict)
    model: dict[str, Any]
    flags: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    held_out: str | None = None  # a fingerprint of the texts that were kept out of training
    identity: dict[str, Any] = field(default_factory=dict)  # what a call must share with this run to continue it
    steps: int = 0
    warmup_steps: int = 0
    select_checkpoint: str = "last"
    select_metric: str = "eval_loss"
    dev_fingerprint: str | None = None
    history: list[dict[str, float]] = field(default_factory=list)  # dev scores, each with its global_step
    best: dict[str, Any] | None = None
    train_loss: list[list[float]] = field(default_factory=list)  # step, mean loss since the point before


def best_of(history: list[dict[str, float]], metric: str) -> dict[str, float] | None:
    """The first of the best. A score that was undefined cannot win."""
    sign = -1 if lower_is_better(metric) else 1
    return max((scores for scores in history if metric in scores), key=lambda s: sign * s[metric], default=None)


def check_format(content: Mapping[str, Any], path: str) -> None:
    if not isinstance(content.get("format"), int):
        raise UserError(f"{path} was not written by xltune. Use another folder.")
    if content["format"] > FORMAT:
        raise UserError(f"{path} has format {content['format']}, from a later xltune. Upgrade to open it.")


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)
        self.record: RunRecord | None = None
        # Without a checkpoint there is no run yet, whatever an attempt that failed early left behind.
        if self.checkpoints.steps() and files.exists(self.file("run.json")):
            content = files.read_json(self.file("run.json"))
            check_format(content, self.file("run.json"))
            if "model" not in content:
                raise UserError(f"{self.file('run.json')} is damaged: it names no model. Restore or delete it.")
            known = {item.name for item in dataclasses.fields(RunRecord)}
            self.record = RunRecord(**{key: value for key, value in content.items() if key in known})

    def file(self, name: str) -> str:
        return posixpath.join(self.path, name)

    def write_record(self) -> None:
        assert self.record
        files.write_json(self.file("run.json"), dataclasses.asdict(self.record))

    def update_best(self) -> None:
        assert self.record
        metric, best = self.record.select_metric, best_of(self.record.history, self.record.select_metric)
        self.record.best = (
            {"global_step": best["global_step"], "metric": metric, "score": best[metric]} if best else None
        )

    def best_step(self, metric: str | None = None) -> int | None:
        """The best of the checkpoints that were scored in training and still exist."""
        if not self.record:
            return None
        steps = self.checkpoints.steps()
        best = best_of(
            [s for s in self.record.history if s["global_step"] in steps], metric or self.record.select_metric
        )
        return int(best["global_step"]) if best else None

    def selected(self, how: str | None = None, metric: str | None = None) -> Weights | None:
        """The checkpoint that later stages use: as the call says, or else as the run was set up."""
        newest = self.checkpoints.newest()
        if not newest or (how or (self.record and self.record.select_checkpoint)) != "best":
            return newest
        if (step := self.best_step(metric)) is None:
            log.warning(
                "No checkpoint in %s was scored in training, so the last is used. See --eval_all_ckpt.", self.path
            )
            return newest
        return self.checkpoints.read(step)


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens. Object stores have no locks."""
    with files.writing(folder):
        files.make_folder(folder)
    if files.is_remote(folder):
        yield
        return
    lock = filelock.FileLock(os.path.join(folder, LOCK), blocking=False)
    with files.writing(folder):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"{folder} is in use by another run. Wait for it, or use another folder.") from None
        except NotImplementedError:  # nor do some mounted file systems
            pass
    try:
        files.remove_unfinished(folder)
        yield
    finally:
        lock.release()
