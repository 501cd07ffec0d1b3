"""A model's outputs on a whole set, in input order, computed once for each checkpoint."""

import collections
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from data.batching import Share, SortedBatches, in_input_order
from data.store import Batch
from modeling.checkpoints import Weights
from modeling.model import Model
from xltune.console import Progress
from xltune.engines.base import Engine

_REMEMBERED = 4


@dataclass(frozen=True)
class Evaluation:
    """A dev set, the outputs that its scores need, and how they become scores."""

    batches: SortedBatches
    keys: tuple[str, ...]
    score: Callable[[Batch], dict[str, float]]


class Scorer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._remembered: dict[tuple[str, str], Batch] = {}

    def outputs(self, model: Model, weights: Weights, batches: SortedBatches, keys: tuple[str, ...]) -> Batch:
        """Workers take turns at the batches, and each ends up with all rows."""
        known = self._remembered.get((weights.path, batches.store.fingerprint), {})
        if not set(keys) <= set(known):
            workers = self._engine.workers
            mine = batches.batches(self._engine.local_replicas, workers.share)
            results = self._engine.predict(model, weights, _with_progress(mine, batches, workers.share.count))
            known = workers.merge(in_input_order(results, len(batches.store), keys))
            self._keep(weights, batches, known)
        return known

    def scores(self, model: Model, weights: Weights, evaluation: Evaluation) -> dict[str, float]:
        return evaluation.score(self.outputs(model, weights, evaluation.batches, evaluation.keys))

    def remember(self, weights: Weights, evaluation: Evaluation, results: Iterable[Batch]) -> None:
        """Takes the outputs that an engine has computed by itself."""
        batches = evaluation.batches
        self._keep(weights, batches, in_input_order(results, len(batches.store), evaluation.keys))

    def _keep(self, weights: Weights, batches: SortedBatches, outputs: Batch) -> None:
        self._remembered[weights.path, batches.store.fingerprint] = outputs
        if len(self._remembered) > _REMEMBERED:
            del self._remembered[next(iter(self._remembered))]


def texts_per_second(engine: Engine, model: Model, weights: Weights, batches: SortedBatches) -> float:
    """The speed of the model alone, on about two seconds' worth of batches of all lengths."""

    def tokens_per_second(count: int) -> float:
        places = {int((number + 0.5) * len(batches) / count) for number in range(count)}
        sample = [
            batch for place in places for batch in batches.batches(engine.local_replicas, Share(place, len(batches)))
        ]
        began = time.perf_counter()
        collections.deque(engine.predict(model, weights, sample), 0)
        return sum(float(b["lengths"] @ b["is_real_example"]) for b in sample) / (time.perf_counter() - began)

    length = float(batches.store.lengths.mean())
    tokens_per_second(1)  # may build the graph
    count = round(2 * tokens_per_second(1) / length / len(batches.store) * len(batches))
    return tokens_per_second(min(max(1, count), len(batches))) / length


def _with_progress(mine: Iterable[Batch], batches: SortedBatches, workers: int) -> Iterator[Batch]:
    with Progress(f"Running on {batches.store.name}", -(-len(batches) // workers), unit="batch") as progress:
        for batch in mine:
            yield batch
            progress.advance(1)
