"""A run folder: its record, its checkpoints and its finished model."""

import dataclasses
import logging
from typing import TYPE_CHECKING

from xltune.processors import files
from xltune.runs.run_record import MODEL, RECORD, read_record
from xltune.runs.saved_steps import Checkpoints, fingerprint_of
from xltune.settings.metric_names import lower_is_better

if TYPE_CHECKING:
    from xltune.modeling.checkpoints import Weights

log = logging.getLogger("xltune")


def best_of(history: list[dict[str, float]], metric: str) -> dict[str, float] | None:
    """The first of the best. A score that was undefined cannot win."""
    sign = -1 if lower_is_better(metric) else 1
    return max((scores for scores in history if metric in scores), key=lambda s: sign * s[metric], default=None)


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)
        self.record = read_record(path)

    def file(self, name: str) -> str:
        return files.join(self.path, name)

    @property
    def finished(self) -> "RunFolder | None":
        """The folder of the run's finished model. Formats 1 and 2 have none."""
        folder = RunFolder(self.file(MODEL)) if self.record and not self.record.is_finished_model else None
        return folder if folder and folder.record and folder.record.is_finished_model else None

    def finished_from(self, checkpoint: "Weights") -> "RunFolder | None":
        """That folder, if its model was made from this checkpoint."""
        folder = self.finished
        return folder if folder and folder.record and folder.record.copy_of == fingerprint_of(checkpoint) else None

    def write_record(self) -> None:
        assert self.record
        files.write_json(self.file(RECORD), dataclasses.asdict(self.record))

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

    def selected(self, how: str | None = None, metric: str | None = None) -> "Weights | None":
        """The checkpoint that answers: as the call says, as a run of format 2 stored it, or as the run was set up."""
        newest = self.checkpoints.newest()
        if self.record and self.record.choice and not (how or metric):
            return self.checkpoints.read(self.record.choice["step"])
        if not newest or (how or (self.record and self.record.select_checkpoint)) != "best":
            return newest
        if (step := self.best_step(metric)) is None:
            log.warning(
                "No checkpoint in %s was scored in training, so the last is used. See --eval_all_ckpt.", self.path
            )
            return newest
        return self.checkpoints.read(step)
