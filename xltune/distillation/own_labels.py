"""`xltune.create_labels`: shards labelled by the caller's own functions."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from xltune.data import records
from xltune.distillation.shards import Shard, shard_names, write_shards
from xltune.processors import UserError, files
from xltune.runs.ownership import check_holds_records


def label_with_functions(
    patterns: str,
    folder: str,
    preprocess_fn: Callable[[Any], Any],
    embedding_fn: Callable[[Any], Any],
    label_fn: Callable[[Any], Any],
    write_fn: Callable[[Any, Any, Any], Any] | None,
    batch_size: int,
    parallel_calls: int,
) -> list[str]:
    """See `xltune.create_labels`. There is no telling whether a function has changed, so no shard is skipped."""
    if batch_size < 1 or (parallel_calls < 1 and parallel_calls != tf.data.AUTOTUNE):
        raise UserError(f"batch_size={batch_size} and parallel_calls={parallel_calls} must both be at least 1.")
    paths = files.expand(patterns, "input")
    names = shard_names(paths, folder)
    for name in names:
        check_holds_records(files.join(folder, name))

    def chunks(path: str) -> Iterator[tuple[str, np.ndarray, Any]]:
        dataset = records.dataset(path).map(lambda record: (record, preprocess_fn(record)), parallel_calls)
        dense = all(
            isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None
            for spec in tf.nest.flatten(dataset.element_spec)
        )
        count = size = 0
        with records.reading(path):
            for tensor, inputs in dataset.padded_batch(batch_size) if dense else dataset.batch(batch_size):
                serialized = tensor.numpy()
                count, size = count + len(serialized), size + sum(map(len, serialized))
                yield path, serialized, inputs
        records.check_whole(path, count, size)

    def convert(chunk: tuple[str, np.ndarray, Any]) -> Iterator[bytes]:
        path, serialized, inputs = chunk
        embeddings = embedding_fn(inputs)
        labels = label_fn(embeddings)
        by_row = (
            _rows(value, len(serialized), name) for value, name in ((embeddings, "embedding_fn"), (labels, "label_fn"))
        )
        for record, embedding, label in zip(serialized, *by_row, strict=True):
            written = (write_fn or _add_label)(records.parse(record, path), embedding, label)
            if not isinstance(written, bytes | tf.train.Example):
                raise UserError(
                    f"write_fn returned {type(written).__name__}. It must return a tf.train.Example or bytes."
                )
            yield written if isinstance(written, bytes) else written.SerializeToString()

    shards = (Shard(name, partial(chunks, path)) for path, name in zip(paths, names, strict=True))
    return [files.join(folder, name) for name in write_shards(shards, folder, convert)]


def _rows(batch: Any, count: int, source: str) -> list[Any]:
    if isinstance(batch, Mapping):
        columns = [_rows(values, count, source) for values in batch.values()]
        return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
    rows = batch.numpy() if hasattr(batch, "numpy") else batch
    if not hasattr(rows, "__len__") or getattr(rows, "ndim", 1) == 0 or len(rows) != count:
        raise UserError(f"{source} must return one row for each of the {count} records of a batch.")
    return list(rows)


def _add_label(example: tf.train.Example, _: Any, label: Any) -> tf.train.Example:
    for name, values in (label if isinstance(label, Mapping) else {"predicted_label": label}).items():
        records.set_feature(example, name, values)
    return example
