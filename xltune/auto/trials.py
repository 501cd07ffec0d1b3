"""Short trials on a sample of the data: how well an encoder suits it, and how fast this machine runs that encoder."""

import dataclasses
import functools
import logging
import math
import tempfile
import time
import timeit
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from xltune import console
from xltune.data.cache import encode
from xltune.data.store import Batch, Store
from xltune.linear.probe import frozen_vectors, probe_loss
from xltune.model.opening import Origin
from xltune.model.text_model import Backbone, TextModel, new_head
from xltune.model.warm_start import starting_weights
from xltune.processors import Example, Task, files
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord
from xltune.settings.groups import ControlFlags, TrainingFlags
from xltune.training.engine import Engine
from xltune.training.fit import Run, fit
from xltune.training.job import build_job
from xltune.training.scorer import Scorer

log = logging.getLogger("xltune")
_TIMED_TOKENS = 4000  # enough for the fixed cost of a call not to matter
_FEWEST_AUDITION_ROWS = 30
_TIMED_STEPS, _WARM_STEPS = 6, 2


@dataclass(frozen=True)
class Speed:
    token_seconds: float
    graph_seconds: float  # to build the forward pass and load its weights


def bfloat16_gain() -> float:
    """How many times as fast this machine multiplies a dense layer's matrices in bfloat16 as in float32."""

    def gain(rows: int, width: int) -> float:
        pairs = [(tf.ones([rows, width], kind), tf.ones([width, width], kind)) for kind in (tf.float32, tf.bfloat16)]
        rounds = [[timeit.timeit(functools.partial(tf.matmul, *pair), number=1) for pair in pairs] for _ in range(6)]
        full, half = np.min(rounds, 0)
        return float(full / half)

    # A CPU without bfloat16 can be a thousand times slower in it, so a small product is tried first.
    return gain(512, 768) if (small := gain(32, 128)) > 0.25 else small


class Trials:
    """All workers run the same trials, and agree on the slowest one's times."""

    def __init__(self, examples: Sequence[Example], task: Task, engine: Engine, scorer: Scorer) -> None:
        """`examples` are in a random order."""
        self._examples, self._task, self._engine, self._scorer = list(examples), task, engine, scorer

    def agreed(self, seconds: float) -> float:
        return self._engine.workers.highest(round(seconds * 1e3)) / 1e3

    def lengths(self, backbone: Backbone) -> np.ndarray:
        return encode(self._examples, backbone.featurizer)[1]

    def speed(self, origin: Origin) -> Speed:
        rows = math.ceil(_TIMED_TOKENS / origin.backbone.read_lengths(self.lengths(origin.backbone)).mean())
        began = time.monotonic()
        self._vectors(origin, self._store(origin.backbone, slice(-1, None)))
        built, store = time.monotonic(), self._store(origin.backbone, slice(rows))
        self._vectors(origin, store)
        tokens = float(origin.backbone.read_lengths(store.lengths).sum())
        return Speed(max(self.agreed(time.monotonic() - built), 1e-3) / tokens, self.agreed(built - began))

    def audition(self, origin: Origin, rows: int) -> tuple[float, float]:
        """The loss of a probe on that many rows, and the seconds a token. Both are 0 if the rows are too few."""
        if rows < max(_FEWEST_AUDITION_ROWS, 2 * len(self._task.labels)):
            return 0.0, 0.0
        store = self._store(origin.backbone, slice(rows))
        self._vectors(origin, self._store(origin.backbone, slice(-1, None)))  # builds the graph
        began = time.monotonic()
        vectors = self._vectors(origin, store)
        token_seconds = self.agreed(time.monotonic() - began) / float(origin.backbone.read_lengths(store.lengths).sum())
        return probe_loss(vectors, store.columns()["label_ids"], self._task), token_seconds

    def guessing_loss(self, rows: int) -> float:
        """What `audition` would give for an encoder that knows nothing."""
        targets = self._task.rules.targets([example.label for example in self._examples[:rows]], self._task.labels)
        return probe_loss(np.zeros((len(targets), 1)), targets, self._task)

    def step_seconds(self, origin: Origin, flags: TrainingFlags, accumulation: int) -> float:
        """From a few real steps, which are thrown away."""
        backbone, marks = origin.backbone, []
        model, store = (
            TextModel(backbone, self._task, new_head(backbone, self._task)),
            self._store(backbone, slice(None)),
        )

        def note_time(batch: Batch, *_: np.ndarray) -> None:
            marks.append((time.monotonic(), backbone.read_lengths(batch["lengths"]).mean()))

        job = build_job(
            model.network,
            store,
            dataclasses.replace(flags, train_steps=_WARM_STEPS + _TIMED_STEPS + 1, learning_rate=0.0),
            backbone=backbone,
            padding=self._scorer.padding(backbone),
            accumulation=accumulation,
            finish=note_time,
        )
        with tempfile.TemporaryDirectory() as scratch, console.quiet(), files.guarded_by(None):
            start = starting_weights(model.network.specs, origin.weights, 0, {})
            run = Run("Timing", job, backbone, RunRecord(model=model.describe()), lambda: start, None)
            fit(run, RunFolder(scratch), ControlFlags(), self._engine, self._scorer)
        times, lengths = np.array(marks[-_TIMED_STEPS - 1 :]).T
        step = (times[-1] - times[0]) / _TIMED_STEPS
        return step * backbone.read_lengths(store.lengths).mean() / lengths[:-1].mean()

    def _store(self, backbone: Backbone, rows: slice) -> Store:
        examples, task = self._examples[rows], self._task
        targets = task.rules.targets([example.label for example in examples], task.labels)
        columns = {"label_ids": targets, "weight": np.ones(len(examples), np.float32)}
        return Store([encode(examples, backbone.featurizer)[0] | columns], "a sample")

    def _vectors(self, origin: Origin, store: Store) -> np.ndarray:
        with console.quiet():
            weights = starting_weights(origin.backbone.config.specs(), origin.weights, 0)
        return frozen_vectors(origin.backbone, weights, store, self._scorer, pairs=self._task.pairs)
