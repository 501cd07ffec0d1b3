"""Opens a model on the Hugging Face hub: its config and file list first, then its tokenizer, and its weights last."""

import logging
import os
from dataclasses import dataclass
from functools import partial

from xltune.modeling.checkpoints.casing import choose_casing
from xltune.modeling.checkpoints.config_files import HUGGINGFACE_CONFIG, ConfigFile, build_config, read_config_file
from xltune.modeling.checkpoints.conversions import cached_conversion, find_conversion, has_safetensors, pickles
from xltune.modeling.checkpoints.declarations import read_declarations
from xltune.modeling.checkpoints.safetensors_files import INDEX_FILE, WEIGHTS_FILE, shard_names
from xltune.modeling.checkpoints.sentence_transformers import FindFile, read_own_pooling
from xltune.modeling.checkpoints.snapshots import Snapshot
from xltune.modeling.checkpoints.suggestions import nearest_model
from xltune.modeling.checkpoints.vocabulary import TOKENIZER_CONFIG, TOKENIZER_FILE, check_size, choose_vocabulary
from xltune.processors import UserError, files

log = logging.getLogger("xltune.model")


@dataclass(frozen=True)
class HubModel:
    """A model in the local cache."""

    snapshot: Snapshot
    config: ConfigFile
    weights_path: str  # of the weights or their shards' index. Converted weights lie in another commit's folder

    def describe(self) -> dict[str, str]:
        """What a run records of it."""
        commit, weights_commit = self.snapshot.commit, os.path.basename(os.path.dirname(self.weights_path))
        converted = {} if weights_commit == commit else {"weights_commit": weights_commit}
        return {"name": self.snapshot.name, "commit": commit, **converted}


def cached_model(name: str, revision: str | None) -> HubModel | None:
    """The model in the local cache, if that has its weights and a vocabulary.

    The hub is asked only for small files that the cache knows nothing of, as when another program filled it.
    """
    if not (snapshot := Snapshot.cached(name, revision)):
        return None
    if not (path := _cached_weights(snapshot) or _cached_weights(cached_conversion(snapshot))):
        return None
    config = _read_config(snapshot)
    if not any(files.file_in(snapshot.folder, kind.file_name) for kind in config.family.tokenizers):
        return None

    def without_waiting(file: str) -> str | None:
        """Fails at once if the hub gave no answer, where the library would retry for half a minute."""
        if not (snapshot.knows(file) or snapshot.listing.was_answered):
            raise UserError(f"The hub cannot be reached ({snapshot.listing.failure}).")
        return snapshot.fetch(file)

    try:
        _fetch_small_files(config, without_waiting)
    except UserError as error:
        log.warning("%s is used as it is cached, and may lack its own pooling, prompt or languages. %s", name, error)
    return HubModel(snapshot, config, path)


def download_model(name: str, revision: str | None, *, overridden: bool) -> HubModel:
    """Weights come last, so none are fetched for a model that is refused, and a folder that has them is complete."""
    log.info("Fetching %s from the Hugging Face hub.", name)
    snapshot = with_weights = Snapshot.download(name, revision)
    config = _read_config(snapshot)
    if snapshot.listing.files and not has_safetensors(snapshot.listing):
        if not (converted := find_conversion(snapshot)):
            raise _no_safetensors(snapshot)
        log.info("Its weights are pickled, so the hub's conversion to safetensors is used: %s.", converted.commit)
        with_weights = converted
    _fetch_small_files(config, snapshot.fetch)
    if not overridden:
        _check_small_files(snapshot, config)
    if not (path := _weights(with_weights.fetch)):
        raise _no_safetensors(snapshot)
    return HubModel(snapshot, config, path)


def _refusal(snapshot: Snapshot, reason: str) -> UserError:
    config = files.read_stamp(os.path.join(snapshot.folder, HUGGINGFACE_CONFIG))
    return UserError(f"{reason} The nearest model that works is {nearest_model(snapshot.name, config)}.")


def _read_config(snapshot: Snapshot) -> ConfigFile:
    path = os.path.join(snapshot.folder, HUGGINGFACE_CONFIG)
    try:
        config = read_config_file(path)
    except UserError as error:
        raise _refusal(snapshot, str(error).replace(path, f"The config of {snapshot.name}")) from None
    if config.content.get("quantization_config"):
        raise _refusal(snapshot, f"{snapshot.name} has quantised weights. Use the model that it was made from.")
    return config


def _fetch_small_files(config: ConfigFile, fetch: FindFile) -> None:
    """The tokenizer, the card, and what sentence-transformers adds."""
    fetch(TOKENIZER_CONFIG)
    if not (fetch(TOKENIZER_FILE) and config.family.vocabulary_file == TOKENIZER_FILE):
        for kind in config.family.tokenizers:
            fetch(kind.file_name)
    read_own_pooling(fetch, config.content.get("id2label"))
    read_declarations(fetch)


def _check_small_files(snapshot: Snapshot, config: ConfigFile) -> None:
    """All that `locate` checks without the weights."""
    family, folder = config.family, snapshot.folder
    try:
        size = build_config(config, beside=config, huggingface_weights=True).vocab_size
        vocabulary = choose_vocabulary(family, folder, None)
        check_size(family, vocabulary, size, config.path)
        choose_casing(family, None, vocabulary, folder, [config])
    except UserError as error:
        raise _refusal(snapshot, f"{snapshot.name} cannot be used as it is. {error}") from None


def _weights(fetch: FindFile) -> str | None:
    if path := fetch(WEIGHTS_FILE):
        return path
    index = fetch(INDEX_FILE)
    return index if index and all(map(fetch, shard_names(index))) else None


def _cached_weights(snapshot: Snapshot | None) -> str | None:
    return _weights(partial(files.file_in, snapshot.folder)) if snapshot else None


def _no_safetensors(snapshot: Snapshot) -> UserError:
    listing, start = snapshot.listing, f"{snapshot.name} has no {WEIGHTS_FILE} on the hub"
    if listing.files and not pickles(listing):
        names = sorted(listing.files)
        return _refusal(snapshot, f"{start}. It has: {', '.join(names[:12])}{', and more' if names[12:] else ''}.")
    return _refusal(
        snapshot,
        f"{start}, and no conversion by the hub was found. Its pickled weights are not loaded, because they can run "
        "code. If a pull request adds safetensors, give it as --model_revision=refs/pr/N. Or, if you trust the model, "
        "load it in Transformers, call save_pretrained, and use that folder.",
    )
