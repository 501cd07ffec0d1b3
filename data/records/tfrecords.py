"""TFRecord files of `tf.train.Example`, read and written in chunks of arrays."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from xltune.processors import UserError, files

CHUNK = 1024
_FRAME = 16  # bytes around each record: its length and two checksums
_DTYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}


@dataclass(frozen=True)
class Feature:
    """One feature of a chunk of records, each of which may hold any number of values."""

    values: np.ndarray
    counts: np.ndarray

    def dense(self, width: int | None = None, fill: float = 0) -> np.ndarray:
        width = int(self.counts.max()) if width is None else width
        rows = np.full((len(self.counts), width), fill, self.values.dtype)
        rows[np.arange(width) < self.counts[:, None]] = self.values
        return rows


@dataclass(frozen=True)
class Chunk:
    path: str
    first: int  # the place of its first record in the file, from 0
    serialized: np.ndarray
    features: Mapping[str, Feature]

    def __len__(self) -> int:
        return len(self.serialized)

    def require(self, name: str) -> Feature:
        if name not in self.features:
            found = ", ".join(sorted(parse(self.serialized[0], self.path).features.feature))
            raise UserError(f"{self.path} has no feature '{name}'. Its records hold: {found}.")
        return self.features[name]

    def numbers(self, name: str, *, whole: bool = False) -> Feature:
        feature = self.require(name)
        if feature.values.dtype.kind not in ("i" if whole else "if"):
            raise UserError(f"{self.path}: {name} must be an int64{'' if whole else ' or a float'} list.")
        return feature

    def refuse(self, bad: np.ndarray, problem: str, values: np.ndarray | None = None) -> None:
        """Raises for the first record that is `bad`. Its entry of `values` takes the place of {} in the message."""
        if bad.any():
            row = int(np.argmax(bad))
            problem = problem if values is None else problem.replace("{}", str(values[row]), 1)
            raise UserError(f"{self.path}, record {self.first + row + 1}: {problem}")


def dataset(path: str) -> tf.data.Dataset:
    """The records of a file, plain, GZIP or ZLIB. Read it under `reading`, and call `check_whole` at its end."""
    return tf.data.TFRecordDataset(path, _compression(path))


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.DataLossError, EOFError, gzip.BadGzipFile, zlib.error):
        raise UserError(
            f"{path} is cut off or damaged, or is not a TFRecord file (plain, GZIP or ZLIB). Write it again."
        ) from None


def check_whole(path: str, count: int, size: int) -> None:
    """Whether `count` records of `size` bytes in all are the whole file.

    TensorFlow takes a cut inside a record's header, and many a cut in a compressed file, for the regular end.
    """
    with reading(path), files.open_to_read(path) as file:
        compression = _compression(path)
        if compression == "ZLIB":
            whole = _inflated_size(file)
        else:
            whole = (gzip.GzipFile(fileobj=file, mode="rb") if compression else file).seek(0, io.SEEK_END)
        if whole != size + count * _FRAME:
            raise EOFError


def serialized_chunks(path: str, size: int = CHUNK) -> Iterator[np.ndarray]:
    count = content = 0
    with reading(path):
        for chunk in dataset(path).batch(size).as_numpy_iterator():
            count, content = count + len(chunk), content + sum(map(len, chunk))
            yield chunk
    check_whole(path, count, content)


def _compression(path: str) -> str:
    head = files.read_bytes(path, 8)
    if head.startswith(b"\x1f\x8b\x08"):
        return "GZIP"
    # A plain file starts with a length of 8 bytes. That can begin like ZLIB's header, but its upper half is zero.
    is_zlib = any(head[4:]) and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return "ZLIB" if is_zlib else ""


def _inflated_size(file: BinaryIO) -> int:
    stream, size = zlib.decompressobj(), 0
    while not stream.eof and (block := file.read(1 << 14)):
        size += len(stream.decompress(block))
    if not stream.eof or stream.unused_data or file.read(1):
        raise EOFError
    return size


def parse(serialized: bytes, path: str) -> tf.train.Example:
    try:
        return tf.train.Example.FromString(serialized)
    except DecodeError:
        raise UserError(f"{path} holds records that are not tf.train.Example.") from None


def read_chunks(path: str, names: Collection[str] | None = None, size: int = CHUNK) -> Iterator[Chunk]:
    """Parses the named features, or those of each chunk's first record. A chunk lacks what none of its records has."""
    first = 0
    for serialized in serialized_chunks(path, size):
        schema = _schema(serialized, names, path)
        try:
            with tf.device("CPU"):
                parsed = tf.io.parse_example(serialized, schema) if schema else {}
        except tf.errors.InvalidArgumentError:
            raise UserError(
                f"{path}, records {first + 1} to {first + len(serialized)}: a feature changes its type, or a record "
                "is not a tf.train.Example. Write all records with one schema."
            ) from None
        features = {name: Feature(t.values.numpy(), np.diff(t.row_splits.numpy())) for name, t in parsed.items()}
        yield Chunk(path, first, serialized, features)
        first += len(serialized)


def _schema(serialized: np.ndarray, names: Collection[str] | None, path: str) -> dict[str, tf.io.RaggedFeature]:
    """Each feature has the type that it has in the first record that holds it."""
    names = parse(serialized[0], path).features.feature if names is None else names
    schema = {}
    for name in names:
        key = name.encode()
        for record in serialized:
            if key in record and (kind := parse(record, path).features.feature[name].WhichOneof("kind")):
                schema[name] = tf.io.RaggedFeature(_DTYPES[kind])
                break
    return schema


def set_feature(example: tf.train.Example, name: str, values: Any) -> None:
    """Sets a feature to a number, a string, or an array or list of either."""
    example.features.feature[name].CopyFrom(_feature(values))


def _feature(values: Any) -> tf.train.Feature:
    feature, array = tf.train.Feature(), np.asarray(values)
    if array.dtype.kind in "biu":
        feature.int64_list.value.extend(array.astype(np.int64, copy=False).ravel().tolist())
    elif array.dtype.kind == "f" and (array.size or isinstance(values, np.ndarray)):
        feature.float_list.value.extend(array.ravel().tolist())
    else:
        texts = np.asarray(values, object).ravel()  # as objects: numpy's own strings drop trailing NULs
        feature.bytes_list.value.extend(
            text if isinstance(text, bytes) else text.encode(errors="replace") for text in texts
        )
    return feature


def serialize(columns: Mapping[str, Any], bases: Iterable[bytes] | None = None) -> Iterator[bytes]:
    """One record for each row of the columns. With `bases`, the columns are added to those records."""
    starts = iter(() if bases is None else bases)
    for row in zip(*map(_encoded, columns.values()), strict=True):
        example = tf.train.Example.FromString(next(starts, b""))
        for name, feature in zip(columns, row, strict=True):
            example.features.feature[name].ParseFromString(feature)
        yield example.SerializeToString(deterministic=True)


def _encoded(column: Any) -> Iterator[bytes]:
    """Each row as a serialised Feature. Arrays of numbers are encoded natively, six times as fast as value by value."""
    if not (isinstance(column, np.ndarray) and column.dtype.kind in "biuf" and column.size):
        yield from (_feature(values).SerializeToString() for values in column)
        return
    floats = column.dtype.kind == "f"
    field, message = ("float_list", "FloatList") if floats else ("int64_list", "Int64List")
    for start in range(0, len(column), CHUNK):
        rows = column[start : start + CHUNK].astype(np.float32 if floats else np.int64, copy=False)
        rows = rows.reshape(len(rows), -1)
        once = np.ones((len(rows), 1), np.int32)
        with tf.device("CPU"):
            lists = tf.io.encode_proto(once * rows.shape[1], [rows], ["value"], f"tensorflow.{message}")
            features = tf.io.encode_proto(once, [lists[:, None]], [field], "tensorflow.Feature")
        yield from features.numpy()


def write_records(path: str, records: Iterable[bytes]) -> int:
    """Writes the whole file or none of it, and returns the number of records."""
    count = 0
    with contextlib.ExitStack() as stack:
        temporary = stack.enter_context(files.replacing(path))
        writer = stack.enter_context(tf.io.TFRecordWriter(temporary))
        for record in records:
            writer.write(record)
            count += 1
    return count


def evenly_spaced(count: int, total: int) -> set[int]:
    """The places of `count` records out of `total`, as MLPerf's BERT benchmark picks its evaluation set."""
    return {number * total // count for number in range(count)}
