"""The loop that turns input shards into output shards, a chunk at a time."""

import collections
import logging
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from data import records
from data.batching import Share
from processors import UserError, files
from xltune.storage.run_folder import FORMAT

log = logging.getLogger("xltune")


@dataclass(frozen=True)
class Shard:
    name: str
    chunks: Callable[[], Iterable[Any]]
    fingerprint: Callable[[], str] | None = None  # of its content


def index_folder(folder: str) -> str:
    """Stamps and half-written shards stay out of the folder itself, so that `folder/*` is always whole shards."""
    return folder.rstrip("/") + "_index"


def read_stamp(folder: str, name: str) -> dict[str, Any]:
    """Empty unless the shard is the one that was stamped."""
    stamp, path = files.read_stamp(posixpath.join(index_folder(folder), f"{name}.json")), posixpath.join(folder, name)
    return stamp if files.exists(path) and stamp and stamp.get("sha256") == files.checksum(path) else {}


def write_shards(
    shards: Iterable[Shard],
    folder: str,
    convert: Callable[[Any], Iterable[bytes]],
    *,
    made_by: Mapping[str, Any] | None = None,
    share: Share = Share(),  # noqa: B008 - frozen
) -> list[str]:
    """Writes this worker's shards, and returns the names of all. With `made_by`, finished ones are skipped."""
    names = []
    for number, shard in enumerate(shards):
        names.append(shard.name)
        if number % share.count != share.index:
            continue
        path = posixpath.join(folder, shard.name)
        wanted = {"format": FORMAT, "input": shard.fingerprint(), **made_by} if made_by and shard.fingerprint else None
        found = read_stamp(folder, shard.name) if wanted else {}
        if wanted and wanted.items() <= found.items():
            log.info("%s is already labelled", path)
            continue
        if wanted and found and found["input"] != wanted["input"]:
            log.warning("Replacing %s, which was made from other input of the same name.", path)
        converted = (record for chunk in shard.chunks() for record in convert(chunk))
        count = records.write_records(path, converted, index_folder(folder) if wanted else None)
        if wanted:
            stamp = wanted | {"records": count, "sha256": files.checksum(path)}
            files.write_json(posixpath.join(index_folder(folder), f"{shard.name}.json"), stamp)
        log.info("Labelled %s records in %s", f"{count:,}", path)
    return names


def shard_names(paths: Sequence[str], folder: str) -> list[str]:
    """Each input's own name, numbered where inputs from different folders share one. Outputs are never gzipped."""
    if any(len(files.distinct([posixpath.dirname(path) or ".", folder])) == 1 for path in paths):
        raise UserError(f"The input shards are in {folder}, where their labelled copies would replace them. Move them.")
    names = [posixpath.basename(path).removesuffix(".gz") for path in paths]
    counts = collections.Counter(names)
    return [name if counts[name] == 1 else f"{number:05d}-{name}" for number, name in enumerate(names)]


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

    shards = (Shard(name, partial(chunks, path)) for path, name in zip(paths, shard_names(paths, folder), strict=True))
    return [posixpath.join(folder, name) for name in write_shards(shards, folder, convert)]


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
