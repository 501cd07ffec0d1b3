"""Decides whether text is lower-cased, from the user's flag and from what is known of the checkpoint."""

import json
import logging
import re
from dataclasses import dataclass
from typing import Any

from xltune.data.tokenizers.tokenizer import normalizer_steps
from xltune.data.tokenizers.tokenizer_json import TokenizerJson
from xltune.modeling.checkpoints.config_files import ConfigFile
from xltune.modeling.checkpoints.vocabulary import TOKENIZER_CONFIG, TOKENIZER_FILE, Vocabulary
from xltune.modeling.family import Family
from xltune.processors import UserError, files

log = logging.getLogger("xltune.model")

_SPECIAL_TOKEN = re.compile(r"\[.+\]|<.+>")
# The released cased vocabularies have capitals in about three words of ten.
_CASED_SHARE = 0.1
# Tokenizer classes that split words by other rules, though they come with a vocab.txt.
_OTHER_RULES = ("BertJapaneseTokenizer", "RoFormerTokenizer", "PhobertTokenizer", "BertweetTokenizer")


@dataclass(frozen=True)
class Casing:
    lower_case: bool
    source: str  # the file that says or shows it


def _stated_casing(folder: str | None, configs: list[ConfigFile]) -> Casing | None:
    """What the configs or the folder's tokenizer files say. Refuses text rules that the originals do not have."""
    stated = [(file.path, file.content) for file in configs] + ([] if folder is None else _tokenizer_options(folder))
    casing = next(
        (Casing(options["do_lower_case"], path) for path, options in stated if _states_casing(path, options)), None
    )
    for path, options in stated:
        if str(options.get("tokenizer_class")).startswith(_OTHER_RULES):
            raise UserError(f"{path} asks for {options['tokenizer_class']}, which is not supported. Use another model.")
        supported = {"tokenize_chinese_chars": True, "keep_accents": False, "remove_space": True}
        if casing:
            supported["strip_accents"] = casing.lower_case
        for key, value in supported.items():
            if options.get(key) not in (None, value):
                raise UserError(
                    f"{path} sets {key} to {json.dumps(options[key])}, which the original tokenizers cannot do. "
                    f"Use another model, or set it to {json.dumps(value)} there to accept different token ids."
                )
    return casing


def choose_casing(
    family: Family, requested: bool | None, vocabulary: Vocabulary, folder: str | None, configs: list[ConfigFile]
) -> bool:
    """`folder` is that of the trained weights, if there are any."""
    if isinstance(vocabulary.tokenizer, TokenizerJson):
        if requested not in (None, vocabulary.tokenizer.lower_case):
            raise UserError(
                f"--{family.casing_flag} is {requested}, but {vocabulary.path} has its own rules for text, which "
                f"{'keep the case' if requested else 'lower-case it'}. Leave the flag out."
            )
        return vocabulary.tokenizer.lower_case
    stated = _stated_casing(folder, configs)
    strict, shown = vocabulary.tokenizer.casing_follows_vocabulary, _shown_casing(vocabulary)
    known = stated or shown
    if requested is not None:
        chosen = requested
    elif known and (stated or strict):
        chosen = known.lower_case
    else:
        chosen = strict  # the originals' defaults: BERT lower-cases, and XLNet does not
    if known and chosen != known.lower_case:
        message = (
            f"--{family.casing_flag} is {chosen}, but {known.source} shows that the model is "
            f"{'uncased' if known.lower_case else 'cased'}. Set --{family.casing_flag}={known.lower_case}."
        )
        # Copies of the Chinese model call it cased, though its vocabulary has no capitals.
        certain = folder is not None and (shown is None or shown.lower_case == known.lower_case)
        if certain and strict:
            raise UserError(message)
        log.warning("%s", message)
    return chosen


def _states_casing(path: str, options: dict[str, Any]) -> bool:
    value = options.get("do_lower_case")
    if value is not None and not isinstance(value, bool):
        raise UserError(f"{path} sets do_lower_case to {json.dumps(value)}. It must be true or false.")
    return value is not None


def _tokenizer_options(folder: str) -> list[tuple[str, dict[str, Any]]]:
    """The options of the folder's Hugging Face tokenizer, under the keys of a tokenizer_config.json."""
    found = [(path, files.read_json(path))] if (path := files.file_in(folder, TOKENIZER_CONFIG)) else []
    if not (found and _states_casing(*found[0])) and (path := files.file_in(folder, TOKENIZER_FILE)):
        steps = {step.get("type"): step for step in normalizer_steps(files.read_json(path))}
        bert = steps.get("BertNormalizer", {})
        options = {
            "do_lower_case": "Lowercase" in steps or bert.get("lowercase", False),
            "strip_accents": bert.get("strip_accents"),
            "tokenize_chinese_chars": bert.get("handle_chinese_chars"),
        }
        found.append((path, options))
    return found


def _shown_casing(vocabulary: Vocabulary) -> Casing | None:
    tokens = [token.lstrip("#▁") for token in vocabulary.tokens if not _SPECIAL_TOKEN.fullmatch(token)]
    lettered = [token for token in tokens if token.isascii() and token.lower() != token.upper()]
    if lettered and all(token.islower() for token in lettered):
        return Casing(True, vocabulary.path)
    words = [token for token in lettered if len(token) > 1]
    if sum(not word.islower() for word in words) > _CASED_SHARE * len(words):
        return Casing(False, vocabulary.path)
    return None
