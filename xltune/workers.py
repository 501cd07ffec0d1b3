"""The processes of one run, and the little that they tell each other outside the training step."""

import contextlib
import functools
import io
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from data.batching import Share
from data.store import Batch
from processors import UserError


def cluster_size() -> int:
    """The number of workers that TF_CONFIG names."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster", {})
        size = len(cluster.get("chief", ())) + len(cluster.get("worker", ()))
        if size > 1:
            cluster[config["task"]["type"]][config["task"]["index"]]
    except (ValueError, AttributeError, LookupError, TypeError):
        raise UserError(
            'TF_CONFIG is not of the form {"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", '
            '"index": 0}}. Correct or unset it.'
        ) from None
    if others := set(cluster) - {"chief", "worker"}:
        raise UserError(f"TF_CONFIG names a '{min(others)}' job. Only 'chief' and 'worker' are used: remove it.")
    return max(1, size)


class Workers:
    """One process by default. With a strategy, every method must be called by all workers, in the same order."""

    def __init__(self, strategy: tf.distribute.MultiWorkerMirroredStrategy | None = None) -> None:
        self._strategy, self.share = strategy, Share()
        if strategy:
            resolver = strategy.cluster_resolver
            chiefs = len(resolver.cluster_spec().as_dict().get("chief", ()))
            self.share = Share(resolver.task_id + (chiefs if resolver.task_type == "worker" else 0), cluster_size())

    @property
    def is_chief(self) -> bool:
        return self.share.index == 0

    def wait(self) -> None:
        self.highest(0)

    def highest(self, number: int) -> int:
        return int(self._gather(np.array([number], np.int32)).max())

    def merge(self, mine: Batch) -> Batch:
        """The sum of arrays in which each worker has filled its own rows. A worker with no rows passes nothing."""
        if not self._strategy:
            return mine
        packed = io.BytesIO()
        np.savez(packed, **mine)
        content = packed.getvalue()
        sizes = self._gather(np.array([len(content)], np.int32))[:, 0]
        words = np.frombuffer(content.ljust(-(-int(sizes.max()) // 4) * 4, b"\0"), np.int32)
        merged: Batch = {}
        for size, row in zip(sizes, self._gather(words), strict=True):
            for key, values in np.load(io.BytesIO(row.tobytes()[:size])).items():
                merged[key] = merged[key] + values if key in merged else values
        return merged

    @contextlib.contextmanager
    def chief_first(self) -> Iterator[None]:
        """The others enter the block when the chief has left it, and so find what it wrote."""
        if not self.is_chief:
            self.wait()
        yield
        if self.is_chief:
            self.wait()

    def _gather(self, mine: np.ndarray) -> np.ndarray:
        """[n] from each worker to [workers, n] on all."""
        if not self._strategy:
            return mine[None]
        everyone = self._all_gather(mine[None]).numpy()
        return everyone[:: len(everyone) // self.share.count]  # each of a worker's devices sent a copy

    @functools.cached_property
    def _all_gather(self) -> Any:
        strategy = self._strategy
        assert strategy

        def gather(row: tf.Tensor) -> tf.Tensor:
            return strategy.gather(strategy.run(tf.identity, (row,)), axis=0)

        return tf.function(gather, input_signature=[tf.TensorSpec([1, None], tf.int32)], autograph=False)
