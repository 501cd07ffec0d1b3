"""TFRecord files: `tfrecords` reads and writes any, `tokens` and `masked` check those of our two schemas."""

from xltune.data.records.tfrecords import (
    CHUNK,
    Chunk,
    check_whole,
    dataset,
    evenly_spaced,
    parse,
    read_chunks,
    reading,
    serialize,
    serialized_chunks,
    set_feature,
    write_records,
)

__all__ = [
    "CHUNK",
    "Chunk",
    "check_whole",
    "dataset",
    "evenly_spaced",
    "parse",
    "read_chunks",
    "reading",
    "serialize",
    "serialized_chunks",
    "set_feature",
    "write_records",
]
