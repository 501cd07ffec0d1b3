"""A model's outputs on a whole set, in input order, computed once for each checkpoint."""

import collections
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import tensorflow as tf

from xltune.console import Progress
from xltune.data.batching import USUAL_LENGTH, Finish, Padding, Share, SortedBatches, in_input_order
from xltune.data.cache import Split, store_of
from xltune.data.store import Batch, Store
from xltune.model.in_process import TensorFlowPredictor
from xltune.model.text_model import Backbone
from xltune.model.trained import Trained
from xltune.modeling.checkpoints import Weights
from xltune.modeling.protocols import InferenceModel, Model
from xltune.predictor.explanation import Word, explain, leading_words
from xltune.predictor.reading import Parts, tidied
from xltune.processors.corpus import Example, parts_of
from xltune.processors.errors import UserError, listed
from xltune.settings.groups import HardwareFlags, PredictionFlags
from xltune.training.workers import Workers

CLASSIFIER_OUTPUTS = ("logits", "loss")
_REMEMBERED = 4


class PredictingEngine(Protocol):
    """The half of an engine that scoring needs."""

    workers: Workers
    local_replicas: int  # this worker's devices
    static_shapes: bool  # it compiles a program for each shape of batch, so there must be few

    def predict(self, model: InferenceModel, weights: Weights, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The outputs of each batch, on this worker's devices alone."""


@dataclass(frozen=True)
class Evaluation:
    """A dev set, the outputs that its scores need, and how they become scores."""

    batches: SortedBatches
    keys: tuple[str, ...]
    score: Callable[[Batch], dict[str, float]]


class Scorer:
    def __init__(self, engine: PredictingEngine, hardware: HardwareFlags, flags: PredictionFlags) -> None:
        self._engine, self._hardware, self._flags, self.workers = engine, hardware, flags, engine.workers
        self._remembered: dict[tuple[InferenceModel, str, str], Batch] = {}

    @property
    def is_on_one_cpu(self) -> bool:
        """Whether the engine computes as ONNX Runtime would: on this machine's CPU, in float32, and without padding."""
        engine, hardware = self._engine, self._hardware
        is_plain = not (engine.static_shapes or hardware.seq_bucket_lengths or hardware.use_bfloat16)
        is_alone = self.workers.share.count == engine.local_replicas == 1
        return is_plain and is_alone and not tf.config.get_visible_devices("GPU")

    def padding(self, backbone: Backbone) -> Padding:
        hardware, length = self._hardware, backbone.record_length
        buckets = hardware.seq_bucket_lengths or ((length,) if self._engine.static_shapes else ())
        lengths = tuple(sorted({min(bucket, length) for bucket in buckets}))
        return Padding(lengths, hardware.emit_position_ids, backbone.length_flag)

    def batches(
        self, store: Store, backbone: Backbone, size_flag: str, default: int = 0, finish: Finish | None = None
    ) -> SortedBatches:
        size = getattr(self._flags, size_flag) or default or backbone.defaults[size_flag]
        length = backbone.max_seq_length
        row_length = length if getattr(self._flags, size_flag) else min(length, USUAL_LENGTH)
        return SortedBatches(store, size=size, padding=self.padding(backbone), finish=finish, row_length=row_length)

    def outputs(self, model: InferenceModel, weights: Weights, batches: SortedBatches, keys: tuple[str, ...]) -> Batch:
        """Workers take turns at the batches, and each ends up with all rows."""
        known = self._remembered.get((model, weights.key, batches.store.fingerprint), {})
        if not set(keys) <= set(known):
            mine = batches.batches(self._engine.local_replicas, self.workers.share)
            results = self._engine.predict(model, weights, _with_progress(mine, batches, self.workers.share.count))
            known = in_input_order(results, len(batches.store), keys, self.workers.merge)
            self._keep(model, weights, batches, known)
        return known

    def scores(self, model: Model, weights: Weights, evaluation: Evaluation) -> dict[str, float]:
        return evaluation.score(self.outputs(model, weights, evaluation.batches, evaluation.keys))

    def of_model(self, trained: Trained, store: Store, size_flag: str = "predict_batch_size", *more: str) -> Batch:
        """The logits, the loss, the vectors if the model's decisions need them, and any `more` outputs."""
        keys = dict.fromkeys((*CLASSIFIER_OUTPUTS, *(("pooled",) if trained.familiarity else ()), *more))
        batches = self.batches(store, trained.model.backbone, size_flag)
        outputs = self.outputs(trained.model.network, trained.weights, batches, tuple(keys))
        trained.check_finite(outputs["logits"])
        return outputs

    def vectors_of(self, trained: Trained, store: Store) -> np.ndarray:
        """Those that the head reads. The rows need no labels."""
        batches = self.batches(store, trained.model.backbone, "predict_batch_size")
        return self.outputs(trained.model.network, trained.weights, batches, ("pooled",))["pooled"]

    def of_rows(self, trained: Trained, split: Split, size_flag: str = "predict_batch_size", *more: str) -> Batch:
        """The same, with what the model's feature columns add to the logits, and `further` if it has such targets."""
        if not (table := trained.table):
            outputs = self.of_model(trained, split.store, size_flag, *more)
            return outputs | ({"embedding": outputs["pooled"]} if "pooled" in outputs else {})
        if not split.examples:
            raise UserError("This model reads the rows of a table, and ready records hold none. Give a file.")
        batches = self.batches(split.store, trained.model.backbone, size_flag)
        outputs = self.outputs(trained.model.network, trained.weights, batches, ("logits", "pooled"))
        trained.check_finite(outputs["logits"])
        values, kind = [one.row.values for one in split.examples()], trained.model.task.rules
        if any(len(own) < len(table.features) for own in values):
            raise UserError(
                f"This model needs the columns {listed([one.name for one in table.features])}. Give a table."
            )
        return table.outputs(outputs | {"embedding": outputs["pooled"]}, split.store.token_ids(), values, kind)

    def outputs_on_this_worker(self, trained: Trained, store: Store, keys: tuple[str, ...]) -> Batch:
        batches = self.batches(store, trained.model.backbone, "predict_batch_size").batches(self._engine.local_replicas)
        outputs = in_input_order(
            self._engine.predict(trained.model.network, trained.weights, batches), len(store), keys
        )
        trained.check_finite(outputs["logits"])
        return outputs

    def words_behind(self, trained: Trained, examples: Iterable[Example]) -> Iterator[list[str]]:
        """For each example, the few words that moved its prediction most. No other worker takes part."""

        def logits_of(items: list[Parts]) -> np.ndarray:
            store = store_of(
                (Example("", tidied(a), tidied(b[0]) if b else None) for a, *b in items),
                trained.model.backbone.featurizer,
            )
            return self.outputs_on_this_worker(trained, store, ("logits",))["logits"]

        kind = trained.model.task.rules
        items = map(parts_of, examples)
        if trained.table:
            explained: Iterable[list[Word]] = TensorFlowPredictor.of(trained).explain(items)
        else:
            explained = explain(items, logits_of, kind, trained.thresholds)
        return (leading_words(words, kind) for words in explained)

    def remember(self, model: Model, weights: Weights, evaluation: Evaluation, results: Iterable[Batch]) -> None:
        """Takes the outputs that an engine has computed by itself."""
        batches = evaluation.batches
        self._keep(model, weights, batches, in_input_order(results, len(batches.store), evaluation.keys))

    def texts_per_second(self, trained: Trained, batches: SortedBatches) -> float:
        """The speed of the model alone, on about two seconds' worth of batches of all lengths."""

        def tokens_per_second(count: int) -> float:
            shares = {Share(int((number + 0.5) * len(batches) / count), len(batches)) for number in range(count)}
            sample = [batch for share in shares for batch in batches.batches(self._engine.local_replicas, share)]
            began = time.perf_counter()
            collections.deque(self._engine.predict(trained.model.network, trained.weights, sample), 0)
            return sum(float(b["lengths"] @ b["is_real_example"]) for b in sample) / (time.perf_counter() - began)

        length = float(batches.store.lengths.mean())
        tokens_per_second(1)  # may build the graph
        count = round(2 * tokens_per_second(1) / length / len(batches.store) * len(batches))
        return tokens_per_second(min(max(1, count), len(batches))) / length

    def _keep(self, model: InferenceModel, weights: Weights, batches: SortedBatches, outputs: Batch) -> None:
        self._remembered[model, weights.key, batches.store.fingerprint] = outputs
        if len(self._remembered) > _REMEMBERED:
            del self._remembered[next(iter(self._remembered))]


def _with_progress(mine: Iterable[Batch], batches: SortedBatches, workers: int) -> Iterator[Batch]:
    with Progress(f"Running on {batches.store.name}", -(-len(batches) // workers), unit="batch") as progress:
        for batch in mine:
            yield batch
            progress.advance(1)
