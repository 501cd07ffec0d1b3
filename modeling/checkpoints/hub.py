"""Fetches the files of a model on the Hugging Face hub."""

import logging
import os

import huggingface_hub

from modeling.checkpoints.config_files import HUGGINGFACE_CONFIG, read_config_file
from modeling.checkpoints.safetensors_files import INDEX_FILE, WEIGHTS_FILE, shard_names
from modeling.checkpoints.vocabulary import TOKENIZER_CONFIG, TOKENIZER_FILE
from modeling.families import FAMILIES
from processors import UserError
from processors.files import file_in

log = logging.getLogger("xltune.model")


def cached_folder(name: str) -> str | None:
    """The model's folder in the local cache, if it has all that is needed. Makes no network call."""
    config = huggingface_hub.try_to_load_from_cache(name, HUGGINGFACE_CONFIG)
    if not isinstance(config, str):
        return None
    folder = os.path.dirname(config)
    index = file_in(folder, INDEX_FILE)
    has_weights = file_in(folder, WEIGHTS_FILE) or (index and all(file_in(folder, s) for s in shard_names(index)))
    vocabularies = (TOKENIZER_FILE, *(family.vocabulary_file for family in FAMILIES.values()))
    return folder if has_weights and any(file_in(folder, file) for file in vocabularies) else None


def download(name: str) -> str:
    """Fills the model's folder in the local cache. Weights come last, so a folder that has them is complete."""
    log.info("Fetching %s from the Hugging Face hub.", name)
    config = _fetch(name, HUGGINGFACE_CONFIG)
    if config is None:
        raise UserError(
            f"--init_checkpoint={name} is not a local path, and the hub has no {HUGGINGFACE_CONFIG} under that name. "
            "Check the spelling."
        )
    family = read_config_file(config).family
    tokenizer_config = _fetch(name, TOKENIZER_CONFIG)
    if not (_fetch(name, family.vocabulary_file) and tokenizer_config):
        _fetch(name, TOKENIZER_FILE)
    if not _fetch(name, WEIGHTS_FILE):
        index = _fetch(name, INDEX_FILE)
        if index is None:
            raise UserError(
                f"{name} has no {WEIGHTS_FILE} on the hub, and pickled weights are not loaded because they can run "
                "code. If you trust the model, load it in Transformers, call save_pretrained, and use that folder."
            )
        for shard in shard_names(index):
            _fetch(name, shard)
    return os.path.dirname(config)


def _fetch(name: str, file: str) -> str | None:
    """The local path of one file, or None if the model has no such file."""
    try:
        return huggingface_hub.hf_hub_download(name, file)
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
