"""Gathers a model's weights, config, vocabulary and casing, and checks that they belong together."""

import os
from dataclasses import dataclass, field

from modeling.checkpoints.casing import choose_casing, stated_casing
from modeling.checkpoints.config_files import HUGGINGFACE_CONFIG, ConfigFile, build_config, family_of, read_config_file
from modeling.checkpoints.sources import Source, open_source
from modeling.checkpoints.vocabulary import check_size, choose_vocabulary
from modeling.checkpoints.weights import Weights
from modeling.families import FAMILIES
from modeling.family import Family
from modeling.network import Encoder
from processors import UserError, files


@dataclass(frozen=True)
class Pretrained:
    config: Encoder
    vocabulary: bytes = field(repr=False)  # the content of a vocab.txt or a spiece.model
    vocabulary_path: str
    lower_case: bool
    weights: Weights | None  # None for random weights
    labels: tuple[str, ...] | None = None  # of a Hugging Face classifier that names them
    problem_type: str | None = None


def locate(
    init_checkpoint: str | None,
    *,
    config_path: str | None = None,
    vocabulary_path: str | None = None,
    lower_case: bool | None = None,
    family: str | None = None,
) -> Pretrained:
    """Finds the model that a checkpoint prefix, file, folder or hub name stands for.

    The arguments override what lies beside the weights. `family` is the one that the user's flags imply.
    """
    source = open_source(os.fspath(init_checkpoint)) if init_checkpoint else None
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
    stated = stated_casing(folder, [file for file in (beside, given) if file])
    lower_case = choose_casing(found, lower_case, stated, vocabulary, trained=source is not None)

    weights = source.weights if source else None
    head = beside.content if beside and weights and found.head_names()[1] in weights else {}
    return Pretrained(
        config=config,
        vocabulary=vocabulary.tokenizer.vocabulary,
        vocabulary_path=vocabulary.path,
        lower_case=lower_case,
        weights=weights,
        labels=_label_names(head.get("id2label")),
        problem_type=head.get("problem_type"),
    )


def _find_family(source: Source | None, config: ConfigFile | None, implied: str | None) -> Family:
    if source:
        path, found = source.weights.path, _family_of_weights(source.weights)
    elif config:
        path, found = config.path, config.family
    else:
        flags = ", or ".join(f"--{family.config_flag} and --{family.vocabulary_flag}" for family in FAMILIES.values())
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
    tables = " nor ".join(family.config_class.table for family in FAMILIES.values())
    sample = f" (its variables begin {', '.join(list(weights)[:3])})" if weights else ""
    raise UserError(
        f"{weights.path} has neither {tables}{sample}. "
        "Use a TF1 name-based checkpoint or Hugging Face weights of BERT or XLNet."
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
