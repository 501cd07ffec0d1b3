"""Reads Hugging Face weights under their TF1 names."""

import re
import tempfile
from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
import numpy as np
import safetensors

from xltune.modeling.checkpoints.weights import Weights
from xltune.modeling.families import FAMILIES
from xltune.modeling.family import Family
from xltune.modeling.weight_names import Conversion, for_each_layer
from xltune.processors import UserError, files

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
_LAYER = re.compile(r"\blayers?\.(\d{1,4})\.")


@dataclass(frozen=True)
class _Tensor:
    path: str
    name: str
    file: Any  # open for as long as the weights are in use


def read_safetensors(path: str, family: Family | None, *, classifier: bool = True) -> Weights:
    """Reads a weights file, an index of shards, or all the shards that a file is one of.

    Without a `family`, it is the first whose embedding table is there. Tensors without a TF1 name are left out, and
    so is the classifier's head unless it is asked for.
    """
    opened = {shard: open_safetensors(shard) for shard in _files(path)}
    tensors = [_Tensor(shard, name, file) for shard, file in opened.items() for name in file.keys()]  # noqa: SIM118
    for candidate in [family] if family else FAMILIES.values():
        sources = _by_tf1_name(candidate, tensors)
        if candidate.config_class.table in sources:
            break
    if not classifier:
        sources = {name: source for name, source in sources.items() if name not in candidate.head_names()}

    def read(name: str) -> np.ndarray:
        conversion, found = sources[name]
        values = [tensor.file.get_tensor(tensor.name) for tensor in found]
        value = np.stack(values) if conversion == "stacked" else values[0]
        return np.ascontiguousarray(value.T if conversion == "transposed" else value, np.float32)

    return Weights(path, {name: _shape(*source) for name, source in sources.items()}, read)


def open_safetensors(path: str) -> Any:
    """The library maps a local file into memory, where it outlives a temporary copy."""
    try:
        with files.reading(path), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            local = files.join(scratch, WEIGHTS_FILE) if files.is_remote(path) else path
            if local != path:
                files.copy(path, local)
            return safetensors.safe_open(local, "numpy")
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} ({error}) is cut off, or is not a safetensors file. "
            "Download it again; in a Git clone, run `git lfs pull`."
        ) from None


def shard_names(index_path: str) -> list[str]:
    weight_map = files.read_json(index_path).get("weight_map")
    names = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not names or not all(isinstance(name, str) and name == files.name_of(name) for name in names):
        raise UserError(f"{index_path} has no weight_map that names files in its own folder. Download it again.")
    return sorted(set(names))


def _files(path: str) -> list[str]:
    folder, name = files.folder_of(path), files.name_of(path)
    index = path if name.endswith(".json") else files.file_in(folder, INDEX_FILE)
    shards = shard_names(index) if index else []
    return [files.join(folder, shard) for shard in shards] if index == path or name in shards else [path]


def _by_tf1_name(family: Family, tensors: list[_Tensor]) -> dict[str, tuple[Conversion, list[_Tensor]]]:
    def plain(name: str) -> str:
        """One spelling for a tensor saved with or without the encoder's prefix, by old or new Transformers."""
        name = name.removeprefix(family.huggingface.prefix)
        return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")

    stored = {plain(tensor.name): tensor for tensor in tensors}
    layers = 1 + max((int(match[1]) for name in stored if (match := _LAYER.search(name))), default=0)
    return {
        name.tf1: (name.conversion, [stored[plain(key)] for key in keys])
        for name, keys in for_each_layer(family.huggingface.names, layers)
        if all(plain(key) in stored for key in keys)
    }


def _shape(conversion: Conversion, tensors: list[_Tensor]) -> tuple[int, ...]:
    shape = tuple(tensors[0].file.get_slice(tensors[0].name).get_shape())
    for tensor in tensors:
        header = tensor.file.get_slice(tensor.name)
        if header.get_dtype() not in ("F64", "F32", "F16", "BF16"):
            raise UserError(
                f"{tensor.path} stores {tensor.name} as {header.get_dtype()}. "
                "Use weights in float32, float16 or bfloat16."
            )
        if tuple(header.get_shape()) != shape:
            raise UserError(
                f"{tensor.path} has {tensor.name} in the shape {tuple(header.get_shape())}, but {tensors[0].name} in "
                f"{shape}. Use a model whose layers are all alike."
            )
    return {"same": shape, "transposed": shape[::-1], "stacked": (len(tensors), *shape)}[conversion]
