"""Reads Hugging Face weights under their TF1 names.

The format is parsed here because the library's reader maps the whole file, opens only local paths, and has no
bfloat16 for NumPy.
"""

import json
import math
import os
import re
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from modeling.checkpoints.families import FAMILIES
from modeling.checkpoints.names import Layout, pairs, plain_spelling
from modeling.checkpoints.storage import file_in, read_bytes, read_json
from modeling.checkpoints.weights import Weights
from processors import UserError

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"

_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": tf.bfloat16.as_numpy_dtype}
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_LAYER = re.compile(r"\blayer\.(\d{1,4})\.")


@dataclass(frozen=True)
class _Tensor:
    path: str
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int

    def check(self) -> None:
        if self.dtype not in _FLOATS:
            raise UserError(
                f"{self.path} stores {self.name} as {self.dtype}. Use weights in float32, float16 or bfloat16."
            )
        if self.end - self.start != math.prod(self.shape) * np.dtype(_FLOATS[self.dtype]).itemsize:
            raise UserError(f"{self.path} is corrupt: {self.name} does not fill its shape. Download it again.")

    def read(self) -> np.ndarray:
        content = read_bytes(self.path, self.start, self.end - self.start)
        if len(content) != self.end - self.start:
            raise UserError(f"{self.path} is cut off at {self.name}. Download it again.")
        return np.frombuffer(content, _FLOATS[self.dtype]).reshape(self.shape)


def read_safetensors(path: str, *, classifier: bool = True) -> Weights:
    """Reads a weights file, an index of shards, or all the shards that a file is one of.

    Tensors without a TF1 name are left out, and so is the classifier's head unless it is asked for.
    """
    tensors = {plain_spelling(tensor.name): tensor for file in _files(path) for tensor in _read_header(file)}
    layers = 1 + max((int(match[1]) for name in tensors if (match := _LAYER.search(name))), default=0)
    sources: dict[str, tuple[Layout, list[_Tensor]]] = {}
    for family in FAMILIES:
        for name, stored_names in pairs(family, layers):
            found = [tensors[key] for key in map(plain_spelling, stored_names) if key in tensors]
            if len(found) == len(stored_names) and (classifier or name.part != "classifier"):
                sources[name.tf1] = name.layout, found

    def read(name: str) -> np.ndarray:
        layout, found = sources[name]
        value = np.stack([tensor.read() for tensor in found]) if layout == "stacked" else found[0].read()
        return np.array(value.T if layout == "transposed" else value, np.float32, order="C")

    return Weights(path, {name: _shape(*source) for name, source in sources.items()}, read)


def shard_names(index_path: str) -> list[str]:
    weight_map = read_json(index_path).get("weight_map")
    names = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not names or not all(isinstance(name, str) and name == os.path.basename(name) for name in names):
        raise UserError(f"{index_path} has no weight_map that names files in its own folder. Download it again.")
    return sorted(set(names))


def _files(path: str) -> list[str]:
    folder, name = os.path.split(path)
    index = path if name.endswith(".json") else file_in(folder, INDEX_FILE)
    shards = shard_names(index) if index else []
    return [os.path.join(folder, shard) for shard in shards] if index == path or name in shards else [path]


def _shape(layout: Layout, tensors: list[_Tensor]) -> tuple[int, ...]:
    shape = tensors[0].shape
    for tensor in tensors:
        tensor.check()
        if tensor.shape != shape:
            raise UserError(
                f"{tensor.path} has {tensor.name} in the shape {tensor.shape}, but {tensors[0].name} in {shape}. "
                "Use a model whose layers are all alike."
            )
    return {"same": shape, "transposed": shape[::-1], "stacked": (len(tensors), *shape)}[layout]


def _read_header(path: str) -> list[_Tensor]:
    header_size = int.from_bytes(read_bytes(path, 0, 8), "little")
    file_size = tf.io.gfile.stat(path).length
    start = 8 + header_size
    corrupt = UserError(
        f"{path} ({file_size:,} bytes) is cut off, or is not a safetensors file. "
        "Download it again; in a Git clone, run `git lfs pull`."
    )
    if header_size > _MAX_HEADER_BYTES or start > file_size:
        raise corrupt
    try:
        tensors = [
            _Tensor(
                path,
                name,
                str(entry["dtype"]),
                tuple(map(int, entry["shape"])),
                start + int(entry["data_offsets"][0]),
                start + int(entry["data_offsets"][1]),
            )
            for name, entry in json.loads(read_bytes(path, 8, header_size)).items()
            if name != "__metadata__"
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise corrupt from None
    if not all(start <= tensor.start <= tensor.end <= file_size for tensor in tensors):
        raise corrupt
    return tensors
