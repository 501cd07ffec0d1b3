"""Works out which weights a value of --init_checkpoint names."""

import os
import re
from dataclasses import dataclass

from xltune.modeling.checkpoints import hub, tf1
from xltune.modeling.checkpoints.config_files import HUGGINGFACE_CONFIG, ConfigFile, read_config_file
from xltune.modeling.checkpoints.safetensors_files import INDEX_FILE, WEIGHTS_FILE, read_safetensors
from xltune.modeling.checkpoints.weights import Weights
from xltune.processors import UserError, files

_SAFETENSORS = (".safetensors", ".safetensors.index.json")
_PICKLES = (".bin", ".pt", ".pth", ".pkl", ".bin.index.json")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz")
_HUB_NAME = re.compile(r"(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?", re.ASCII)
_NOT_IN_HUB_NAMES = re.compile(r"\.ckpt|--|\.\.|\.(index|json|git)$")


@dataclass(frozen=True)
class Source:
    weights: Weights
    is_huggingface: bool
    on_hub: hub.HubModel | None = None

    @property
    def folder(self) -> str:
        """Of its config and vocabulary."""
        return self.on_hub.snapshot.folder if self.on_hub else files.folder_of(self.weights.path)


def open_source(path: str, revision: str | None = None, *, overridden: bool = False) -> Source:
    """`overridden` says that the user gives the config or the vocabulary, so a hub model's own need not do."""
    path = os.path.expanduser(path)
    if source := _open_path(path):
        return source
    model = _hub_model(path, revision, overridden)
    return Source(_read_safetensors(model.weights_path, model.config), is_huggingface=True, on_hub=model)


def _open_path(path: str) -> Source | None:
    if prefix := tf1.prefix_of(path):
        return Source(tf1.read_checkpoint(prefix), is_huggingface=False)
    if files.is_folder(path):
        return _open_folder(path)
    if not files.exists(path):
        return None
    if path.endswith(_SAFETENSORS):
        return _open_safetensors(path)
    if files.name_of(path) == "checkpoint":
        return _open_folder(files.folder_of(path))
    if path.endswith(_PICKLES):
        raise _pickled(path)
    remedy = "Unpack it and give the folder" if path.endswith(_ARCHIVES) else "Give the model's folder"
    raise UserError(f"--init_checkpoint={path} is neither a TF1 checkpoint nor a .safetensors file. {remedy}.")


def _open_folder(folder: str) -> Source:
    names = files.names_in(folder)
    if weights := tf1.read_newest(folder):
        return Source(weights, is_huggingface=False)
    found = [name for name in (WEIGHTS_FILE, INDEX_FILE) if name in names][:1]
    found = found or [name for name in names if name.endswith(".safetensors")]
    if len(found) == 1:
        return _open_safetensors(files.join(folder, found[0]))
    if found:
        raise UserError(f"{folder} holds {', '.join(found)} and no {INDEX_FILE}. Set --init_checkpoint to one file.")
    if pickles := [name for name in names if name.endswith(_PICKLES) and "model" in name]:
        raise _pickled(files.join(folder, pickles[0]))
    raise UserError(
        f"{folder} holds neither a TF1 checkpoint (.index and .data files) nor {WEIGHTS_FILE}. {_listing(folder)} "
        "Set --init_checkpoint to the folder that has the weights."
    )


def _open_safetensors(path: str) -> Source:
    config_path = files.file_in(files.folder_of(path), HUGGINGFACE_CONFIG)
    return Source(_read_safetensors(path, read_config_file(config_path) if config_path else None), is_huggingface=True)


def _read_safetensors(path: str, config: ConfigFile | None) -> Weights:
    architectures = config.content.get("architectures") if config else None
    # Heads for tokens and for multiple choice have the same tensor names as a head for texts.
    classifier = not architectures or "ForSequenceClassification" in str(architectures)
    return read_safetensors(path, config.family if config else None, classifier=classifier)


def _hub_model(name: str, revision: str | None, overridden: bool) -> hub.HubModel:
    parent = os.path.dirname(name)
    has_parent = bool(parent) and files.is_folder(parent)
    is_file_name = name.endswith(_SAFETENSORS + _PICKLES + _ARCHIVES) or _NOT_IN_HUB_NAMES.search(name)
    if _HUB_NAME.fullmatch(name) and not is_file_name:
        if model := hub.cached_model(name, revision):
            return model
        if not has_parent:
            return hub.download_model(name, revision, overridden=overridden)
    hint = f" {_listing(parent)}" if has_parent else ""
    raise UserError(
        f"--init_checkpoint={name} does not exist.{hint} "
        "Give a checkpoint's prefix or folder, or a hub name such as google-bert/bert-base-uncased."
    )


def _listing(folder: str) -> str:
    names = files.names_in(folder)
    return f"In {folder} there is: {', '.join(names[:12]) or 'nothing'}{', and more' * (len(names) > 12)}."


def _pickled(path: str) -> UserError:
    return UserError(
        f"{path} holds pickled weights, which are not loaded because they can run code. If you trust the model, "
        f"load it in Transformers and call save_pretrained, which writes {WEIGHTS_FILE}."
    )
