"""Finds a checkpoint's vocabulary, and checks that one belongs to it."""

import logging
import re
from dataclasses import dataclass

from data.tokenizers.base import Tokenizer
from modeling.family import Family
from processors import UserError, files

log = logging.getLogger("xltune.model")

TOKENIZER_FILE = "tokenizer.json"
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
    """Reads the family's own vocabulary file, or makes one from a tokenizer.json."""
    parsed, content = (files.read_json(path), b"") if path.endswith(".json") else (None, files.read_bytes(path))
    try:
        content = content if parsed is None else family.tokenizer.vocabulary_from_json(parsed)
        return Vocabulary(path, family.tokenizer(content, lower_case=False))
    except (UserError, ValueError, LookupError, TypeError, AttributeError):
        raise UserError(
            f"{path} is cut off, or is not a vocabulary for {family.title}. "
            f"Set --{family.vocabulary_flag} to the {family.vocabulary_file} that came with the checkpoint."
        ) from None


def choose_vocabulary(family: Family, folder: str | None, path: str | None) -> Vocabulary:
    """The vocabulary at `path`, which must agree with any in the weights' folder; or else the folder's."""
    own_path = folder and (files.file_in(folder, family.vocabulary_file) or files.file_in(folder, TOKENIZER_FILE))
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
