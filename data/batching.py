"""Which rows make a batch, and how long it is. A training batch depends on the seed and the step alone."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import numpy as np

from xltune.data.store import Batch, Store
from xltune.processors import UserError

# Finishes a batch in place, given its rows' places in the store and the pass over the data that each belongs to.
Finish = Callable[[Batch, np.ndarray, np.ndarray], None]

USUAL_LENGTH = 512  # the longest row for which default batch sizes are meant
_WINDOW = 64  # batches whose rows are regrouped by bucket together
_ARRIVALS = "arrivals"  # how often each row of a result came
T = TypeVar("T")


def in_chunks(items: Iterable[T], size: int = 1024) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


@dataclass(frozen=True)
class Padding:
    """With no buckets, a batch is as long as its longest row. With buckets, shapes come from a short fixed list."""

    buckets: tuple[int, ...] = ()
    position_ids: bool = False
    length_flag: str = "--max_seq_length"  # what limits a row, for messages

    def check(self, store: Store) -> None:
        if self.buckets and len(store) and store.lengths.max() > self.buckets[-1]:
            row = int(np.argmax(store.lengths > self.buckets[-1]))
            raise UserError(
                f"Example {row + 1} of {store.name} has {store.lengths[row]} tokens, more than the last of "
                f"--seq_bucket_lengths ({self.buckets[-1]}). Add a bucket of {store.lengths.max()}, or lower "
                f"{self.length_flag}."
            )

    def length_for(self, lengths: np.ndarray) -> int:
        longest = int(lengths.max())
        return self.buckets[bisect.bisect_left(self.buckets, longest)] if self.buckets else longest

    def read(self, store: Store, rows: np.ndarray, length: int) -> Batch:
        batch = store.rows(rows, length)
        if self.position_ids:
            batch["position_ids"] = np.tile(np.arange(length, dtype=np.int32), (len(rows), 1))
        return batch


@dataclass(frozen=True)
class Share:
    """This worker's part of the work."""

    index: int = 0
    count: int = 1


class TrainingBatches:
    """The whole set in a fresh order each epoch, cut into full batches that run on across epochs.

    With `by_bucket`, neighbouring batches swap rows so that those of one bucket go together. That saves padding, but a
    batch is no longer a plain random sample. With `in_twos`, every second row gives way to a random one of the class of
    the row before it.
    """

    def __init__(
        self,
        store: Store,
        *,
        size: int,
        seed: int,
        padding: Padding,
        finish: Finish | None = None,
        by_bucket: bool = False,
        in_twos: bool = False,
    ) -> None:
        padding.check(store)
        self.store, self.size, self._seed, self._padding, self._finish = store, size, seed, padding, finish
        self._window = max(1, min(_WINDOW, len(store) // size)) if by_bucket and len(padding.buckets) > 1 else 1
        self._epoch_order = lru_cache(2)(lambda epoch: np.random.default_rng([seed, 0, epoch]).permutation(len(store)))
        self._window_plan = lru_cache(1)(self._plan)
        self._classes = store.columns()["label_ids"] if in_twos else None

    def at(self, step: int, share: Share) -> Batch:
        """The worker's rows of a step. `index` is each row's place in the whole batch."""
        rows, passes = (part[step % self._window] for part in self._window_plan(step // self._window))
        if (classes := self._classes) is not None:
            rng, rows = np.random.default_rng([self._seed, 2, step]), rows.copy()
            rows[1::2] = [rng.choice(np.flatnonzero(classes == classes[row])) for row in rows[:-1:2]]
        return self._batch(rows, passes, share)

    def longest(self) -> Batch:
        """A whole batch of the largest shape that a step can have."""
        rows = np.full(self.size, np.argmax(self.store.lengths))
        return self._batch(rows, np.zeros_like(rows), Share())

    def _batch(self, rows: np.ndarray, passes: np.ndarray, share: Share) -> Batch:
        mine = np.arange(self.size, dtype=np.int32).reshape(share.count, -1)[share.index]
        # Every worker knows the whole batch's lengths, so all choose the same bucket without a word between them.
        batch = self._padding.read(self.store, rows[mine], self._padding.length_for(self.store.lengths[rows]))
        if self._finish:
            self._finish(batch, rows[mine], passes[mine])
        return batch | {"index": mine, "is_real_example": np.ones(len(mine), np.float32)}

    def _plan(self, window: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each batch of a window, and their passes, both [window, size]."""
        span = self._window * self.size
        passes, places = np.divmod(np.arange(window * span, (window + 1) * span), len(self.store))
        rows = np.concatenate([self._epoch_order(int(epoch))[places[passes == epoch]] for epoch in np.unique(passes)])
        order = np.arange(span).reshape(-1, self.size)
        if self._window > 1:
            buckets = np.searchsorted(self._padding.buckets, self.store.lengths[rows])
            order = np.argsort(buckets, kind="stable").reshape(-1, self.size)
            order = np.random.default_rng([self._seed, 1, window]).permutation(order)
        return rows[order], passes[order]


class SortedBatches:
    """Every row once, longest first, so that a batch has little padding and a lack of memory shows at once.

    Without buckets, `size` is the rows of the first batch. Later ones take as many shorter rows as fit in its room.
    Rows longer than `row_length` count as several, so that a batch of whole documents needs no more memory.
    """

    def __init__(
        self, store: Store, *, size: int, padding: Padding, finish: Finish | None = None, row_length: int | None = None
    ) -> None:
        padding.check(store)
        if row_length and len(store):
            size = max(1, min(size, size * row_length // padding.length_for(store.lengths)))
        self.store, self.size, self._padding, self._finish = store, size, padding, finish
        self._order = np.argsort(-store.lengths, kind="stable").astype(np.int32)
        lengths, self._bounds = store.lengths[self._order], [0]
        while (start := self._bounds[-1]) < len(store):
            self._bounds.append(start + (size if padding.buckets else size * int(lengths[0]) // int(lengths[start])))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def batches(self, replicas: int = 1, share: Share = Share()) -> Iterator[Batch]:
        """`index` is each row's place in the store. Fillers make a batch divide among the replicas."""
        for number in range(share.index, len(self), share.count):
            real = self._order[self._bounds[number] : self._bounds[number + 1]]
            wanted = self.size if self._padding.buckets else len(real)
            rows = np.pad(real, (0, -(-wanted // replicas) * replicas - len(real)), "edge")
            batch = self._padding.read(self.store, rows, self._padding.length_for(self.store.lengths[rows]))
            if self._finish:
                self._finish(batch, rows, np.zeros_like(rows))
            yield batch | {"index": rows, "is_real_example": (np.arange(len(rows)) < len(real)).astype(np.float32)}


def in_input_order(
    outputs: Iterable[Mapping[str, np.ndarray]],
    count: int,
    keys: Iterable[str],
    merge: Callable[[Batch], Batch] = dict,
) -> Batch:
    """Gathers batches of results by their `index`, without the fillers. Every row must come exactly once.

    `merge` adds the rows that other workers have gathered to those of this one.
    """
    keys, gathered, arrivals = tuple(keys), {}, np.zeros(count, np.float32)
    for batch in outputs:
        real = batch["is_real_example"] > 0
        np.add.at(arrivals, batch["index"][real], batch["is_real_example"][real])
        for key in keys:
            if key not in gathered:
                gathered[key] = np.zeros((count, *batch[key].shape[1:]), batch[key].dtype)
            gathered[key][batch["index"][real]] = batch[key][real]
    gathered = merge(gathered | {_ARRIVALS: arrivals})
    arrivals = gathered.pop(_ARRIVALS)
    if (arrivals != 1).any():
        raise RuntimeError(
            f"Of {count} rows, the engine left out {(arrivals == 0).sum()} and repeated {(arrivals > 1).sum()}, so its "
            "results were not used. This is a fault of xltune or of the devices. Try another --engine."
        )
    return gathered
