"""The `model.ckpt-N` files of a folder."""

import hashlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from xltune.processors import UserError, files
from xltune.runs.ownership import Written
from xltune.runs.run_record import checkpoint_files, checkpoint_steps
from xltune.runs.written import tidy, writing_together

if TYPE_CHECKING:
    from xltune.modeling.checkpoints import Weights

log = logging.getLogger("xltune")


class Checkpoints:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._damaged: set[int] = set()

    def prefix(self, step: int) -> str:
        return files.join(self.folder, f"model.ckpt-{step}")

    def steps(self) -> list[int]:
        return [step for step in checkpoint_steps(self.folder) if step not in self._damaged]

    def read(self, step: int) -> "Weights":
        from xltune.modeling.checkpoints import read_checkpoint  # the rest of a folder is read without TensorFlow

        return read_checkpoint(self.prefix(step))

    def newest(self) -> "Weights | None":
        """The last checkpoint that is whole. One cut short by a copy or by another program is passed over."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                return self.read(step)
            except UserError as error:
                if step == steps[0]:
                    raise
                log.warning("Passing over %s. %s", self.prefix(step), error)
                self._damaged.add(step)
        return None

    def save(self, step: int, write: Callable[[str], object]) -> None:
        save_as(self.prefix(step), write)
        self._damaged.discard(step)
        self._list(self.steps())

    def recover(self) -> None:
        """Puts right what a kill during a save leaves: scratch files, and a state file that lags behind."""
        tidy(self.folder)
        if steps := self.steps():
            self._list(steps)

    def prune(self, keep_last: int, also: int | None) -> None:
        steps = self.steps()
        kept = [step for step in steps if not keep_last or step in steps[-keep_last:] or step == also]
        if kept != steps:
            self._list(kept)
        present = checkpoint_files(self.folder)
        for old in sorted({step for step, _ in present if step not in kept and step < steps[-1]}):
            Written(self.folder).remove([f"model.ckpt-{step}.{suffix}" for step, suffix in present if step == old])

    def ahead_of_newest(self) -> list[str]:
        """The files that training may overwrite: those of steps after the last checkpoint that opens."""
        present = checkpoint_files(self.folder)
        newest = next((step for step in reversed(self.steps()) if self._opens(step)), -1)
        return [f"model.ckpt-{step}.{suffix}" for step, suffix in present if step > newest]

    def _opens(self, step: int) -> bool:
        try:
            self.read(step)
        except UserError:
            return False
        return True

    def _list(self, steps: list[int]) -> None:
        """The state file that `tf.train.latest_checkpoint` and the originals read."""
        lines = [f'model_checkpoint_path: "model.ckpt-{steps[-1]}"\n']
        lines += [f'all_model_checkpoint_paths: "model.ckpt-{step}"\n' for step in steps]
        files.write_text(files.join(self.folder, "checkpoint"), "".join(lines))


def save_as(prefix: str, write: Callable[[str], object]) -> None:
    """Has `write` save under a scratch prefix, and renames the files: the index last."""
    with writing_together(files.folder_of(prefix)) as scratch, files.writing(prefix):
        write(files.join(scratch, files.name_of(prefix)))


def step_of(weights: "Weights") -> int:
    return int(weights["global_step"]) if "global_step" in weights else 0


def fingerprint_of(weights: "Weights") -> str:
    """A TF1 index holds a checksum of every tensor, so it stands for the whole checkpoint."""
    if files.exists(index := f"{weights.path}.index"):
        return files.checksum(index)
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()
