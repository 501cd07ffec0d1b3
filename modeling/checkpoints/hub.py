"""Fetches the files of a model on the Hugging Face hub."""

import contextlib
import logging
import os
from functools import partial
from pathlib import Path

import huggingface_hub

from modeling.checkpoints.config_files import HUGGINGFACE_CONFIG, read_config_file
from modeling.checkpoints.safetensors_files import INDEX_FILE, WEIGHTS_FILE, shard_names
from modeling.checkpoints.sentence_transformers import read_own_pooling
from modeling.checkpoints.vocabulary import TOKENIZER_CONFIG, TOKENIZER_FILE
from modeling.families import FAMILIES
from processors import UserError
from processors.files import file_in

log = logging.getLogger("xltune.model")


def cached_folder(name: str) -> str | None:
    """The model's folder in the local cache, if it has the weights and a vocabulary.

    Only a folder that another program filled causes a network call, for the small files that it never asked for.
    """
    config = huggingface_hub.try_to_load_from_cache(name, HUGGINGFACE_CONFIG)
    if not isinstance(config, str):
        return None
    folder = os.path.dirname(config)
    index = file_in(folder, INDEX_FILE)
    has_weights = file_in(folder, WEIGHTS_FILE) or (index and all(file_in(folder, s) for s in shard_names(index)))
    vocabularies = {kind.file_name for family in FAMILIES.values() for kind in family.tokenizers}
    if not (has_weights and any(file_in(folder, file) for file in vocabularies)):
        return None
    read_config_file(config)  # which refuses other architectures
    try:
        _fetch_small_files(name, folder)
    except UserError:
        log.warning("The hub cannot be reached, so %s is used as it is cached. It may lack its own pooling.", name)
    return folder


def download(name: str) -> str:
    """Fills the model's folder in the local cache. Weights come last, so a folder that has them is complete."""
    log.info("Fetching %s from the Hugging Face hub.", name)
    config = _fetch(name, HUGGINGFACE_CONFIG)
    if config is None:
        raise UserError(
            f"--init_checkpoint={name} is not a local path, and the hub has no {HUGGINGFACE_CONFIG} under that name. "
            "Check the spelling."
        )
    folder = os.path.dirname(config)
    _fetch_small_files(name, folder)
    if not _fetch_once(name, folder, WEIGHTS_FILE):
        index = _fetch_once(name, folder, INDEX_FILE)
        if index is None:
            raise UserError(
                f"{name} has no {WEIGHTS_FILE} on the hub, and pickled weights are not loaded because they can run "
                "code. If you trust the model, load it in Transformers, call save_pretrained, and use that folder."
            )
        for shard in shard_names(index):
            _fetch_once(name, folder, shard)
    return folder


def _fetch_small_files(name: str, folder: str) -> None:
    """The tokenizer, and what sentence-transformers adds."""
    config, fetch = read_config_file(os.path.join(folder, HUGGINGFACE_CONFIG)), partial(_fetch_once, name, folder)
    fetch(TOKENIZER_CONFIG)
    if not (fetch(TOKENIZER_FILE) and config.family.vocabulary_file == TOKENIZER_FILE):
        for kind in config.family.tokenizers:
            fetch(kind.file_name)
    read_own_pooling(fetch, is_classifier="id2label" in config.content)


def _fetch_once(name: str, folder: str, file: str) -> str | None:
    """A file of the commit that `folder` holds. The cache also remembers which files a commit lacks."""
    snapshot = Path(folder)
    absent = snapshot.parent.parent / ".no_exist" / snapshot.name / file
    if (path := file_in(folder, file)) or absent.exists():
        return path
    if not (path := _fetch(name, file, snapshot.name)):
        with contextlib.suppress(OSError):  # The library leaves this mark only for the hub's own 404, not a mirror's.
            absent.parent.mkdir(parents=True, exist_ok=True)
            absent.touch()
    return path


def _fetch(name: str, file: str, revision: str | None = None) -> str | None:
    """The local path of one file, or None if the model has no such file."""
    try:
        return huggingface_hub.hf_hub_download(name, file, revision=revision)
    except Exception as error:  # Which errors a failed request raises depends on the hub library's HTTP client.
        # The status decides, because the library reports a mirror's plain 404 as a failure to connect.
        responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
        if any(getattr(response, "status_code", None) == 404 for response in responses):
            return None
        raise UserError(
            f"--init_checkpoint={name} is not a local path, and its {file} could not be fetched from the Hugging Face "
            f"hub ({type(error).__name__}). Check the spelling, the connection and the free disk space; "
            "for a private model, set HF_TOKEN."
        ) from None
