"""Gathers a model's weights, config, vocabulary and casing, and checks that they belong together."""

import os
from dataclasses import dataclass, field, replace
from functools import partial

from xltune.data.tokenizers.tokenizer import Tokenizer
from xltune.modeling.checkpoints.casing import choose_casing
from xltune.modeling.checkpoints.config_files import (
    HUGGINGFACE_CONFIG,
    ConfigFile,
    build_config,
    family_of,
    read_config_file,
)
from xltune.modeling.checkpoints.declarations import Declarations, read_declarations
from xltune.modeling.checkpoints.sentence_transformers import OwnPooling, read_head, read_own_pooling
from xltune.modeling.checkpoints.sources import Source, open_source
from xltune.modeling.checkpoints.vocabulary import check_size, choose_vocabulary
from xltune.modeling.checkpoints.weights import Weights
from xltune.modeling.families import FAMILIES
from xltune.modeling.family import Family
from xltune.modeling.network import Encoder, Network
from xltune.processors import UserError, files


@dataclass(frozen=True)
class Pretrained:
    config: Encoder
    vocabulary: bytes = field(repr=False)  # the content of a vocab.txt, a spiece.model or a tokenizer.json
    tokenizer_class: type[Tokenizer]
    vocabulary_path: str
    lower_case: bool
    weights: Weights | None  # None for random weights
    own_pooling: OwnPooling
    declared: Declarations = field(default_factory=Declarations)
    labels: tuple[str, ...] | None = None  # of a Hugging Face classifier that names them
    problem_type: str | None = None
    hub: dict[str, str] | None = None  # its name and commit, if it is from there


def locate(
    init_checkpoint: str | None,
    *,
    config_path: str | None = None,
    vocabulary_path: str | None = None,
    lower_case: bool | None = None,
    family: str | None = None,
    revision: str | None = None,
) -> Pretrained:
    """Finds the model that a checkpoint prefix, file, folder or hub name stands for.

    The arguments override what lies beside the weights. `family` is the one that the user's flags imply.
    """
    overridden = bool(config_path or vocabulary_path)
    source = open_source(os.fspath(init_checkpoint), revision, overridden=overridden) if init_checkpoint else None
    given = read_config_file(os.fspath(config_path)) if config_path else None
    found = _find_family(source, given, family)
    folder = source.folder if source else None
    beside = _config_beside(source, found, overridden=given is not None) if source else None

    config_file = given or beside
    if config_file is None:
        raise UserError(f"There is no {found.config_file} in {folder or '.'}. Set --{found.config_flag}.")
    if config_file.family is not found:
        raise UserError(
            f"{config_file.path} is a config for {config_file.family.title}, but the model is {found.title}. "
            f"Set --{found.config_flag} to its {found.config_file}."
        )
    config = build_config(config_file, beside=beside, huggingface_weights=bool(source and source.is_huggingface))

    vocabulary = choose_vocabulary(found, folder, os.fspath(vocabulary_path) if vocabulary_path else None)
    if source and (table := source.weights.shapes[found.config_class.table]):
        check_size(found, vocabulary, table[0], source.weights.path)
    check_size(found, vocabulary, config.vocab_size, config_file.path)
    lower_case = choose_casing(found, lower_case, vocabulary, folder, [file for file in (beside, given) if file])
    if not vocabulary.tokenizer.marks_segments:
        config = replace(config, reads_segments=False)

    weights, own_pooling = source.weights if source else None, own_pooling_of(config)
    if source and source.is_huggingface:
        id2label = beside.content.get("id2label") if beside else None
        own_pooling = read_own_pooling(partial(files.file_in, source.folder), id2label)
        if own_pooling.head_path:
            config = replace(config, pooling=own_pooling.tokens, unit_length=own_pooling.unit_length)
            weights = _with_head(source.weights, found, own_pooling.head_path)
    head = beside.content if beside and weights and found.head_names()[1] in weights else {}
    declared = Declarations()
    if source and source.is_huggingface:
        name = source.on_hub.snapshot.name if source.on_hub else ""
        declared = read_declarations(partial(files.file_in, source.folder), name, has_head=bool(head))
    return Pretrained(
        config=config,
        vocabulary=vocabulary.tokenizer.vocabulary,
        tokenizer_class=type(vocabulary.tokenizer),
        vocabulary_path=vocabulary.path,
        lower_case=lower_case,
        weights=weights,
        own_pooling=own_pooling,
        declared=declared,
        labels=_label_names(head.get("id2label")),
        problem_type=head.get("problem_type"),
        hub=source.on_hub.describe() if source and source.on_hub else None,
    )


def own_pooling_of(config: Network) -> OwnPooling:
    """How a model that xltune trained embeds a text: as its config pools."""
    if isinstance(config, Encoder) and config.pooling != "family":
        return OwnPooling(tokens="cls" if config.pooling == "cls" else "mean", unit_length=config.unit_length)
    return OwnPooling()


def _with_head(weights: Weights, family: Family, path: str) -> Weights:
    kernel, bias = read_head(path)
    head = dict(zip(family.head_names(), (kernel if family.head_transposed else kernel.T, bias), strict=True))
    shapes = weights.shapes | {name: value.shape for name, value in head.items()}
    return Weights(weights.path, shapes, lambda name: head[name] if name in head else weights[name])


def _find_family(source: Source | None, config: ConfigFile | None, implied: str | None) -> Family:
    if source:
        path, found = source.weights.path, _family_of_weights(source.weights)
    elif config:
        path, found = config.path, config.family
    else:
        flags = ", or ".join(dict.fromkeys(f"--{f.config_flag} and --{f.vocabulary_flag}" for f in FAMILIES.values()))
        raise UserError(f"No model is given. Set --init_checkpoint, or for random weights {flags}.")
    if implied and (other := FAMILIES[implied]).config_flag != found.config_flag:
        raise UserError(
            f"{path} belongs to {found.title}, but --{other.config_flag} and --{other.vocabulary_flag} are for "
            f"{other.title}. Use --{found.config_flag} and --{found.vocabulary_flag}, or a model of the other family."
        )
    return found


def _family_of_weights(weights: Weights) -> Family:
    for family in FAMILIES.values():
        if family.config_class.table in weights:
            return family
    sample = f" (its variables begin {', '.join(list(weights)[:3])})" if weights else ""
    raise UserError(
        f"{weights.path} has no table of word embeddings under a known name{sample}. "
        "Use a TF1 name-based checkpoint or Hugging Face weights with their config.json."
    )


def _config_beside(source: Source, family: Family, *, overridden: bool) -> ConfigFile | None:
    names = (family.config_file, HUGGINGFACE_CONFIG)
    for name in names[::-1] if source.is_huggingface else names:
        if not (path := files.file_in(source.folder, name)):
            continue
        try:
            # Beside a TF1 checkpoint, a config.json may be any program's settings.
            if name == family.config_file or family_of(files.read_json(path)) is family:
                return read_config_file(path)
        except UserError:
            if not overridden:
                raise
    return None


def _label_names(id2label: object) -> tuple[str, ...] | None:
    if not isinstance(id2label, dict):
        return None
    placeholders = tuple(f"LABEL_{index}" for index in range(len(id2label)))
    names = tuple(str(id2label.get(str(index), default)) for index, default in enumerate(placeholders))
    return None if names == placeholders else names
