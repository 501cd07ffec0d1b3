"""Finds a checkpoint's vocabulary, and checks that one belongs to it."""

import logging
import re
from dataclasses import dataclass

from xltune.data.tokenizers.tokenizer import Tokenizer
from xltune.data.tokenizers.tokenizer_json import TokenizerJson
from xltune.modeling.family import Family
from xltune.processors import UserError, files

log = logging.getLogger("xltune.model")

TOKENIZER_FILE = TokenizerJson.file_name
TOKENIZER_CONFIG = "tokenizer_config.json"
_SPARE_TOKEN = re.compile(r"\[unused\d+\]")


@dataclass(frozen=True)
class Vocabulary:
    path: str
    tokenizer: Tokenizer  # its casing is not chosen yet

    @property
    def tokens(self) -> list[str]:
        return self.tokenizer.tokens


def read_vocabulary(family: Family, path: str) -> Vocabulary:
    """A tokenizer.json becomes the family's own kind of vocabulary, if that has its rules."""
    content, usual = files.read_bytes(path), family.tokenizers[0]
    try:
        if not path.endswith(".json"):
            kind = next(kind for kind in family.tokenizers if kind is not TokenizerJson)
        elif _has_rules_of(usual, path):
            kind, content = usual, usual.vocabulary_from_json(files.read_json(path))
        else:
            kind = TokenizerJson
        return Vocabulary(path, kind(content, lower_case=False))
    except (UserError, StopIteration, ValueError, LookupError, TypeError) as error:
        reason = f" ({str(error).rstrip('.')})" if path.endswith(".json") else ""
        raise UserError(
            f"{path} is cut off, or is not a vocabulary for {family.title}{reason}. "
            f"Set --{family.vocabulary_flag} to the {family.vocabulary_file} that came with the checkpoint."
        ) from None


def _has_rules_of(kind: type[Tokenizer], path: str) -> bool:
    """A file that cannot be understood contradicts nothing."""
    try:
        return kind is not TokenizerJson and kind.has_rules_of(files.read_json(path))
    except (UserError, LookupError, TypeError, AttributeError):
        return True


def _own_path(family: Family, folder: str) -> str | None:
    """The first of the family's files that the folder has, unless its tokenizer.json has rules that only it can run."""
    json_path = files.file_in(folder, TOKENIZER_FILE)
    if json_path and not _has_rules_of(family.tokenizers[0], json_path):
        return json_path
    return next(filter(None, (files.file_in(folder, kind.file_name) for kind in family.tokenizers)), None)


def choose_vocabulary(family: Family, folder: str | None, path: str | None) -> Vocabulary:
    """The vocabulary at `path`, which must agree with any in the weights' folder; or else the folder's."""
    own_path = _own_path(family, folder) if folder else None
    if path is None:
        if own_path is None:
            where = "without --init_checkpoint" if folder is None else f"in {folder}"
            raise UserError(f"There is no {family.vocabulary_file} {where}. Set --{family.vocabulary_flag}.")
        return read_vocabulary(family, own_path)
    given = read_vocabulary(family, path)
    if own_path is not None and own_path != path:
        try:
            own = read_vocabulary(family, own_path)
        except UserError:
            log.warning("%s cannot be read, so %s is not checked against it.", own_path, path)
        else:
            _check_same(family, given, own)
    return given


def check_size(family: Family, vocabulary: Vocabulary, rows: int, owner: str) -> None:
    """A table may have a few spare rows, or be padded to a round size, but it must have a row for every token."""
    spare = rows - len(vocabulary.tokens)
    if not 0 <= spare <= max(8, rows // 100, 127 if rows % 8 == 0 else 0):
        raise UserError(
            f"{vocabulary.path} has {len(vocabulary.tokens):,} tokens, but {owner} is made for {rows:,}. "
            f"Set --{family.vocabulary_flag} to the {family.vocabulary_file} that came with the model."
        )


def _check_same(family: Family, given: Vocabulary, own: Vocabulary) -> None:
    # Sizes are left to `check_size`. BERT's spare tokens are there to be renamed.
    for index, (token, expected) in enumerate(zip(given.tokens, own.tokens, strict=False)):
        if token != expected and not _SPARE_TOKEN.fullmatch(expected):
            raise UserError(
                f"{given.path} is not the checkpoint's vocabulary: its token {index} is {token!r}, where {own.path} "
                f"has {expected!r}. Leave out --{family.vocabulary_flag} to use the checkpoint's own."
            )
