"""Short trials on a sample of the data: how well an encoder suits it, and how fast this machine runs that encoder."""

import dataclasses
import functools
import math
import tempfile
import time
import timeit
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from xltune import console
from xltune.auto.survey import Survey
from xltune.data.cache import encode
from xltune.data.store import Batch, Store
from xltune.linear.blend import fit_blend
from xltune.linear.blocks import Vectors
from xltune.linear.calibration import calibrate
from xltune.linear.ngram_block import NGrams
from xltune.linear.out_of_fold import fold_numbers, out_of_fold
from xltune.linear.solver import Labelled
from xltune.model.opening import Origin
from xltune.model.text_model import Backbone, TextModel, new_head
from xltune.model.warm_start import starting_weights
from xltune.processors import files
from xltune.processors.sides import family_of
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord
from xltune.scoring.outcome import Outcome
from xltune.settings.groups import ControlFlags, TrainingFlags
from xltune.settings.parsing import Settings
from xltune.training.engine import Engine
from xltune.training.fit import Run, fit
from xltune.training.frozen_vectors import FrozenVectors
from xltune.training.job import build_job
from xltune.training.scorer import Scorer

_TIMED_TOKENS = 4000  # enough for the fixed cost of a call not to matter
_FOLDS, _FEWEST_ROWS, _MEASURED_ROWS = 5, 30, 1000
_ENGINE_OVER_ONNX = 1.2  # on a CPU. To time the engine too would cost most of what ONNX Runtime saves
_TIMED_STEPS, _WARM_STEPS = 6, 2


@dataclass(frozen=True)
class Speed:
    token_seconds: float  # of the frozen encoder
    graph_seconds: float  # to build the forward pass and load its weights
    engine_factor: float = 1.0  # how many times as long the engine, which trains, takes for that pass


def bfloat16_gain() -> float:
    """How many times as fast this machine multiplies a dense layer's matrices in bfloat16 as in float32."""

    def gain(rows: int, width: int) -> float:
        pairs = [(tf.ones([rows, width], kind), tf.ones([width, width], kind)) for kind in (tf.float32, tf.bfloat16)]
        rounds = [[timeit.timeit(functools.partial(tf.matmul, *pair), number=1) for pair in pairs] for _ in range(6)]
        full, half = np.min(rounds, 0)
        return float(full / half)

    # A CPU without bfloat16 can be a thousand times slower in it, so a small product is tried first.
    return gain(512, 768) if (small := gain(32, 128)) > 0.25 else small


def is_better(losses: np.ndarray, usual: np.ndarray) -> bool:
    """Whether the folds' losses are lower than the usual choice's, whichever fold is left out of the comparison.

    A choice that a fifth of the rows could tip would be fitted to chance, and would flatter the score on those rows.
    """
    gains = usual - losses
    return bool(gains.sum() - gains.max() > 0)


class Trials:
    """All workers run the same trials, and agree on the slowest one's times."""

    def __init__(self, settings: Settings, data: Survey, engine: Engine) -> None:
        self.data, self._engine, self._seed = data, engine, settings.training.seed
        self._scorer = Scorer(engine, settings.hardware, settings.prediction)
        self._vectors = FrozenVectors(settings.output_dir, self._scorer, self._seed)
        self._lengths: dict[str, np.ndarray] = {}
        self._probes: dict[object, tuple[Labelled, np.ndarray, np.ndarray]] = {}
        self.is_local = engine.workers.share.count == 1 and not settings.hardware.uses_tpu

    @property
    def families_to_test(self) -> int:
        return len({family_of(example) for example in self.data.sample if not example.row.only_teaches})

    def agreed(self, seconds: float) -> float:
        return self._engine.workers.highest(round(seconds * 1e3)) / 1e3

    def lengths(self, backbone: Backbone) -> np.ndarray:
        """Of some rows, before they are cut."""
        if (key := backbone.tokenizer.fingerprint) not in self._lengths:
            self._lengths[key] = encode(self.data.sample[:_MEASURED_ROWS], backbone.featurizer)[1]
        return self._lengths[key]

    def speed(self, origin: Origin) -> Speed:
        backbone, began = origin.backbone, time.monotonic()
        rows = math.ceil(_TIMED_TOKENS / backbone.read_lengths(self.lengths(backbone)).mean())
        self._vectors.computed(origin, self._store(backbone, slice(-1, None)), pairs=self.data.task.pairs)
        built, store = time.monotonic(), self._store(backbone, slice(rows))
        vectors = self._vectors.computed(origin, store, pairs=self.data.task.pairs)
        seconds, tokens = self.agreed(time.monotonic() - built), float(backbone.read_lengths(store.lengths).sum())
        self._vectors_of(origin, store, vectors)
        engine_factor = _ENGINE_OVER_ONNX if self._vectors.uses_onnx(backbone) else 1.0
        return Speed(max(seconds, 1e-3) / tokens, self.agreed(built - began), engine_factor)

    def affordable_rows(self, origin: Origin, speed: Speed, seconds: float) -> int:
        tokens = origin.backbone.read_lengths(self.lengths(origin.backbone)).mean()
        return min(len(self.data.sample), int(seconds / (speed.token_seconds * tokens)))

    def can_judge(self, rows: int) -> bool:
        return rows >= max(_FEWEST_ROWS, 2 * len(self.data.task.labels))

    def losses(self, origin: Origin | None, rows: int, *, with_ngrams: bool = False) -> np.ndarray:
        """Of each fold of that many rows, by a probe of the other folds. Without an encoder, by guessing.

        The loss ranks encoders more steadily than a score does. In a skewed table, a rare class's rows count for more.
        """
        task, kind, (labelled, folds, logits) = self.data.task, self.data.task.rules, self._probed(origin, rows)
        store = self._store(origin.backbone, slice(rows)) if origin and with_ngrams else None
        of_ngrams = out_of_fold(NGrams.of(store), labelled, folds) if store else None
        logits = fit_blend(kind, logits, of_ngrams, labelled.targets).logits(logits, of_ngrams)
        weights = np.ones(rows)
        if (
            task.metric != kind.headline_metric
            and (balanced := kind.balancing_weights(labelled.targets, weights)) is not None
        ):
            weights = np.sqrt(balanced) / np.sqrt(balanced).mean()
        return np.bincount(folds, weights * kind.losses_and_slopes(logits, labelled.targets)[0]) * _FOLDS / rows

    def score(self, origin: Origin, rows: int) -> float | None:
        """Of that probe, by the task's metric. None where the metric is undefined."""
        task, (labelled, _, logits) = self.data.task, self._probed(origin, rows)
        found = calibrate(task, logits, None, labelled.targets, None)
        return Outcome(task, found.logits, found.guesses, labelled.targets).scores().get(task.metric)

    def step_seconds(self, origin: Origin, flags: TrainingFlags, accumulation: int) -> float:
        """From a few real steps, which are thrown away."""
        backbone, marks = origin.backbone, []
        model, store = (
            TextModel(backbone, self.data.task, new_head(backbone, self.data.task)),
            self._store(backbone, slice(_MEASURED_ROWS)),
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

    def _probed(self, origin: Origin | None, rows: int) -> tuple[Labelled, np.ndarray, np.ndarray]:
        """The labels of so many rows, their folds, and their logits by a probe of the other folds."""
        key = (origin and (origin.weights and origin.weights.key, origin.backbone.config), rows)
        if key not in self._probes:
            task, examples = self.data.task, self.data.sample[:rows]
            labelled = Labelled(task, task.rules.targets([one.label for one in examples], task.labels))
            folds, vectors = fold_numbers(examples, _FOLDS, self._seed, tests_all=True), np.zeros((rows, 1), np.float32)
            if origin:
                vectors = self._vectors_of(origin, self._store(origin.backbone, slice(rows)))
            self._probes[key] = labelled, folds, out_of_fold(Vectors(vectors), labelled, folds)
        return self._probes[key]

    def _vectors_of(self, origin: Origin, store: Store, at_hand: np.ndarray | None = None) -> np.ndarray:
        """Those from ONNX Runtime are kept for the run.

        An engine's last digits depend on a row's batch, so the printed plain command would train another model.
        """
        if self._vectors.uses_onnx(origin.backbone):
            return self._vectors.of(origin, store, pairs=self.data.task.pairs, at_hand=at_hand)
        return self._vectors.computed(origin, store, pairs=self.data.task.pairs) if at_hand is None else at_hand

    def _store(self, backbone: Backbone, rows: slice) -> Store:
        examples, task = self.data.sample[rows], self.data.task
        targets = task.rules.targets([example.label for example in examples], task.labels)
        columns = {"label_ids": targets, "weight": np.ones(len(examples), np.float32)}
        return Store([encode(examples, backbone.featurizer)[0] | columns], "a sample")
