"""Reads and writes the files that make a Hugging Face folder a sentence-transformers model."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import safetensors.numpy

from xltune.modeling.checkpoints.config_files import json_bytes
from xltune.modeling.checkpoints.safetensors_files import WEIGHTS_FILE, open_safetensors
from xltune.modeling.network import Encoder
from xltune.processors import UserError, files

_MODULES, _SETTINGS = "modules.json", "sentence_bert_config.json"
_PROMPTS = "config_sentence_transformers.json"
_NO_ACTIVATION = "torch.nn.modules.linear.Identity"
_MODE_KEYS = {"cls": "pooling_mode_cls_token", "mean": "pooling_mode_mean_tokens"}

# The path of one of a model's files, by its name in the model's folder. None if there is no such file.
FindFile = Callable[[str], str | None]


@dataclass(frozen=True, kw_only=True)
class OwnPooling:
    """How a model was made to embed a text. One that does not say gets the mean, as in sentence-transformers."""

    tokens: Literal["cls", "mean"] = "mean"
    unit_length: bool = False
    max_length: int | None = None
    unsupported: str | None = None  # a step of its embedding that xltune lacks, such as "pools by max"
    head_path: str | None = None  # the weights of a linear classifier on top


def read_own_pooling(find: FindFile, id2label: object) -> OwnPooling:
    """A last linear module is a head if `id2label`, from the model's config, names each of its outputs."""
    if not (path := find(_MODULES)):
        return OwnPooling()

    def options(name: str) -> dict[str, Any]:
        return files.read_json(found) if (found := find(name)) else {}

    kinds, folders = _modules(path)
    head_path = None
    if isinstance(id2label, dict) and kinds[-1] == "Dense":
        dense = options(f"{folders[-1]}/config.json")
        is_linear = dense.get("activation_function") == _NO_ACTIVATION and dense.get("bias")
        if is_linear and dense.get("out_features") == len(id2label):
            head_path = find(f"{folders[-1]}/{WEIGHTS_FILE}")
    steps, settings = kinds[1 : -1 if head_path else None], options(_SETTINGS)
    pooling = options(f"{folders[1]}/config.json") if steps[:1] == ["Pooling"] else {}
    mode, unsupported = _pooling_mode(pooling), None
    if steps not in (["Pooling"], ["Pooling", "Normalize"]):
        unsupported = f"has the modules {', '.join(kinds)}"
    elif mode not in _MODE_KEYS:
        unsupported = f"pools by {mode}"
    elif settings.get("do_lower_case"):
        unsupported = "lower-cases its text outside its tokenizer"
    elif pooling.get("include_prompt") is False and read_default_prompt(find):
        unsupported = "leaves its prompt out of its pooling"
    length = settings.get("max_seq_length")
    return OwnPooling(
        tokens="cls" if mode == "cls" else "mean",
        unit_length="Normalize" in steps,
        max_length=length if isinstance(length, int) and length > 0 else None,
        unsupported=unsupported,
        head_path=None if unsupported else head_path,
    )


def read_default_prompt(find: FindFile) -> str:
    """The prompt that sentence-transformers puts before a text unless it is asked for another. Empty if none."""
    if not (path := find(_PROMPTS)) or (name := (config := files.read_json(path)).get("default_prompt_name")) is None:
        return ""
    prompts = config.get("prompts")
    if not (isinstance(prompts, dict) and isinstance(prompt := prompts.get(str(name)), str)):
        raise UserError(f"{path} has the default_prompt_name {name!r}, but no such text among its prompts. Add it.")
    return prompt


def read_head(path: str) -> tuple[np.ndarray, np.ndarray]:
    """The kernel [outputs, width] and the bias of a linear module."""
    file = open_safetensors(path)
    if set(file.keys()) != {"linear.weight", "linear.bias"}:
        raise UserError(f"{path} does not hold a linear layer. Export the model again.")
    return file.get_tensor("linear.weight").astype(np.float32), file.get_tensor("linear.bias").astype(np.float32)


def module_files(config: Encoder, max_length: int, head: tuple[np.ndarray, np.ndarray] | None) -> dict[str, bytes]:
    """The files, by name, of the modules after the encoder. With a `head`, as from `read_head`, they end in logits."""
    modes = {key: (config.pooling == "cls") == (mode == "cls") for mode, key in _MODE_KEYS.items()}
    contents = {
        _SETTINGS: json_bytes({"max_seq_length": max_length, "do_lower_case": False}),
        "1_Pooling/config.json": json_bytes({"word_embedding_dimension": config.width, **modes}),
    }
    kinds = ["Transformer", "Pooling", *(["Normalize"] if config.unit_length else [])]
    if head:
        kernel, bias = map(np.ascontiguousarray, head)
        sizes, folder = {"in_features": config.width, "out_features": len(bias)}, f"{len(kinds)}_Dense"
        contents[f"{folder}/config.json"] = json_bytes(sizes | {"bias": True, "activation_function": _NO_ACTIVATION})
        contents[f"{folder}/{WEIGHTS_FILE}"] = safetensors.numpy.save({"linear.weight": kernel, "linear.bias": bias})
        kinds.append("Dense")
    modules = [
        {"idx": n, "name": str(n), "path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(kinds)
    ]
    return contents | {_MODULES: json_bytes(modules)}


def _modules(path: str) -> tuple[list[str], list[str]]:
    """The class and the folder of each module, in order."""
    try:
        modules = json.loads(files.read_bytes(path))
        kinds, folders = zip(*((m["type"].rpartition(".")[2], m["path"].strip("/")) for m in modules), strict=True)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{path} is not a list of sentence-transformers modules. Download it again.") from None
    if any(".." in folder for folder in folders):
        raise UserError(f"{path} names a module outside the model's folder. Use another model.")
    return list(kinds), list(folders)


def _pooling_mode(options: dict[str, Any]) -> str:
    """Older configs have a switch for each mode, and newer ones name it."""
    names = {key: mode for mode, key in _MODE_KEYS.items()}
    switched_on = [names.get(key, key) for key, on in options.items() if key.startswith("pooling_mode_") and on]
    modes = options.get("pooling_mode") or switched_on
    return modes if isinstance(modes, str) else " and ".join(map(str, modes)) or "a mode that it does not state"
