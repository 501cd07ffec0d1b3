"""The outer loop of training: what comes next, and when to save, evaluate and stop. Engines ask; this decides."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.console import Progress
from xltune.data.store import Batch
from xltune.modeling.checkpoints import Weights
from xltune.processors import UserError
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord
from xltune.training.events import EventFile
from xltune.training.scorer import Evaluation, Scorer
from xltune.training.state import Job
from xltune.training.workers import Workers

log = logging.getLogger("xltune")
_CURVE_POINTS = 200


class Interrupted(KeyboardInterrupt):
    """Training was asked to stop by a signal, and has saved."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.signal = number


@dataclass(frozen=True, kw_only=True)
class Control:
    save_steps: int
    max_save: int
    patience: int
    last_step: int  # of this call
    summary_steps: int
    log_steps: int
    compact: bool = False  # the schedule's last checkpoint has only the weights


class Supervisor:
    """Every worker runs one, and all reach the same decisions. Only the chief's writes."""

    def __init__(
        self,
        job: Job,
        folder: RunFolder,
        control: Control,
        *,
        start: Weights,
        step: int,
        evaluation: Evaluation | None,
        scorer: Scorer,
        workers: Workers,
    ) -> None:
        assert folder.record
        self.job, self.evaluation, self.folder = job, evaluation, folder
        self.values = start  # what an engine's variables start from: later, the last checkpoint
        self.step = self.saved_step = step
        self.stop_signal = 0
        self._record: RunRecord = folder.record
        self._control, self._scorer, self._workers = control, scorer, workers
        self._pending_signal = 0
        self._losses: list[float] = []
        self._recent_loss = math.nan
        self._first_step: tuple[int, float] | None = None
        self._events = {"train": EventFile(folder.path), "eval": EventFile(folder.file("eval"))}

    @property
    def out_of_patience(self) -> bool:
        best = self._record.best["global_step"] if self._record.best else 0
        return 0 < self._control.patience <= sum(scores["global_step"] > best for scores in self._record.history)

    @property
    def done(self) -> bool:
        return self.step >= self._control.last_step or self.out_of_patience or bool(self.stop_signal)

    @property
    def next_save(self) -> int:
        return min((self.step // self._control.save_steps + 1) * self._control.save_steps, self._control.last_step)

    def saves_moments(self, step: int) -> bool:
        """Whether that step's checkpoint gets the optimiser's state."""
        return not (self._control.compact and step == self._record.steps)

    @property
    def evaluation_due(self) -> bool:
        """Only at planned steps. A save on the way out is not judged, or a broken run could choose another best."""
        planned = self.step > 0 and (self.step % self._control.save_steps == 0 or self.step == self._record.steps)
        judged = any(scores["global_step"] == self.step for scores in self._record.history)
        return self.evaluation is not None and planned and not judged and not self.stop_signal

    def batch(self, step: int) -> Batch:
        return self.job.batches.at(step, self._workers.share)

    @contextlib.contextmanager
    def running(self, title: str) -> Iterator[None]:
        """Shows progress, and turns SIGTERM and Ctrl-C into a request to save and stop."""
        with contextlib.ExitStack() as stack:
            self._progress = stack.enter_context(
                Progress(title, self._record.steps, unit="step", start=self.step, every=self._control.log_steps)
            )
            for events in self._events.values():
                stack.callback(events.close)
            if threading.current_thread() is threading.main_thread():
                for kind in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, kind, signal.signal(kind, self._on_signal) or signal.SIG_DFL)
            yield
        if number := self.stop_signal or (self._pending_signal if self._workers.share.count == 1 else 0):
            raise Interrupted(f"Saved at step {self.saved_step:,}. Run the same command again to go on.", number)

    def advance(self, steps: int, loss: float) -> bool:
        """Notes that steps were taken. True if a checkpoint is due now."""
        if not math.isfinite(loss):
            kept = f"The checkpoint of step {self.saved_step:,} is intact" if self.saved_step else "Nothing was saved"
            raise UserError(
                f"The loss became NaN or infinite at step {self.step + steps:,}. {kept}. Start again in a new folder "
                "with a lower learning rate, or with smaller scores or weights in the data."
            )
        before, due = self.step, self.next_save
        self.step += steps
        self._log_loss(before, loss)
        self.stop_signal = self._workers.highest(self._pending_signal)
        return self.step >= due or bool(self.stop_signal)

    def save(self, write: Callable[[str], object]) -> None:
        if self._workers.is_chief:
            self.folder.checkpoints.save(self.step, write)
            self.folder.write_record()
        self._workers.wait()
        self.saved_step, self.values = self.step, self.folder.checkpoints.read(self.step)
        if not self.evaluation_due:
            self._prune()

    def evaluate(self, outputs: Iterable[Batch] | None = None) -> None:
        """Scores the checkpoint just saved, from the dev outputs that the engine already has or by asking it."""
        assert self.evaluation
        weights, metric = self.values, self._record.select_metric
        if outputs is not None:
            self._scorer.remember(self.job.model, weights, self.evaluation, outputs)
        scores = self._scorer.scores(self.job.model, weights, self.evaluation)
        if not all(map(math.isfinite, scores.values())):
            raise UserError(f"The dev loss is NaN or infinite at step {self.step:,}. Try a lower learning rate.")
        self._record.history.append({"global_step": self.step, **scores})
        self.folder.update_best()
        shown = [name for name in dict.fromkeys((metric, next(iter(scores)))) if name in scores]
        log.info("Step %s: %s", f"{self.step:,}", ", ".join(f"{name} {scores[name]:.4f}" for name in shown))
        if self._workers.is_chief:
            self.folder.write_record()
            self._events["eval"].add(self.step, scores)
        self._prune()

    def _prune(self) -> None:
        if self._workers.is_chief:
            best = self.folder.best_step() if self._record.select_checkpoint == "best" else None
            self.folder.checkpoints.prune(self._control.max_save, also=best)

    def _on_signal(self, number: int, _: Any) -> None:
        if self._pending_signal and number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self._pending_signal = number

    def _log_loss(self, before: int, loss: float) -> None:
        def crossed(period: int) -> bool:
            return self.step // period > before // period or self.step == self._record.steps

        self._losses.append(loss)
        if crossed(max(1, self._record.steps // _CURVE_POINTS)):
            self._record.train_loss.append([self.step, round(sum(self._losses) / len(self._losses), 6)])
            self._losses.clear()
        self._recent_loss = loss if math.isnan(self._recent_loss) else 0.95 * self._recent_loss + 0.05 * loss
        first, since = self._first_step = self._first_step or (self.step, time.monotonic())
        speed = (self.step - first) * self.job.batches.size / max(time.monotonic() - since, 1e-9)
        rate = float(self.job.optimizer.schedule.rate(self.step - 1, np))
        note = f"loss {self._recent_loss:.4f}, rate {rate:.2g}" + (f", {speed:,.0f} examples/s" if speed else "")
        self._progress.advance(self.step - before, note)
        if self._workers.is_chief and crossed(self._control.summary_steps):
            self._events["train"].add(self.step, {"loss": loss, "learning_rate": rate, "examples_per_second": speed})
