"""Two ways to get batches into an Estimator's graph."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from xltune.data import records
from xltune.data.store import Batch
from xltune.processors import UserError, files


class PlaceholderFeed(tf.compat.v1.train.SessionRunHook):
    """Off a TPU: batches of any shape, handed over with each step."""

    def __init__(self, example: Batch, batches: Callable[[], Iterator[Batch]]) -> None:
        self._example, self._start = example, batches

    def input_fn(self, params: dict) -> dict[str, tf.Tensor]:
        self._inputs = {key: tf.compat.v1.placeholder(v.dtype, [None] * v.ndim) for key, v in self._example.items()}
        self._batches = self._start()
        return dict(self._inputs)

    def before_run(self, context: Any) -> Any:
        feeds = {self._inputs[key]: values for key, values in next(self._batches).items()}
        return tf.compat.v1.train.SessionRunArgs([], feeds)


class FileFeed(contextlib.AbstractContextManager):
    """On a TPU, whose host runs no Python: batches of one shape, in a file with a record for each step."""

    def __init__(self, batches: Iterable[Batch], folder: str) -> None:
        remaining = iter(batches)
        first = next(remaining)
        self.batch_size = len(first["index"])
        self._specs = {key: (v.shape, tf.as_dtype(v.dtype)) for key, v in first.items()}
        self._path = files.temporary_name(folder)
        flat = ({key: v.reshape(1, -1) for key, v in batch.items()} for batch in itertools.chain([first], remaining))
        records.write_records(self._path, itertools.chain.from_iterable(map(records.serialize, flat)))

    def input_fn(self, params: dict) -> tf.data.Dataset:
        if (hosts := self.batch_size // params["batch_size"]) > 1:  # each would read the same batches
            raise UserError(f"The TPU has {hosts} hosts. Give --num_hosts={hosts} and --num_core_per_host.")
        schema = {
            key: tf.io.FixedLenFeature(shape, tf.float32 if dtype.is_floating else tf.int64)
            for key, (shape, dtype) in self._specs.items()
        }

        @tf.autograph.experimental.do_not_convert
        def parse(record: tf.Tensor) -> dict[str, tf.Tensor]:
            parsed = tf.io.parse_single_example(record, schema)
            return {key: tf.cast(values, self._specs[key][1]) for key, values in parsed.items()}

        return tf.data.TFRecordDataset(self._path).map(parse).prefetch(tf.data.AUTOTUNE)

    def __exit__(self, *_: Any) -> None:
        files.remove(self._path)
