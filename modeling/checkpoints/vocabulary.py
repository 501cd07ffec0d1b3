"""Finds a checkpoint's vocabulary, and checks that one belongs to it."""

import base64
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from modeling.checkpoints.families import Family
from modeling.checkpoints.spiece_schema import ModelProto, PieceKind
from modeling.checkpoints.storage import file_in, read_bytes, read_json
from processors import UserError

log = logging.getLogger("xltune.model")

TOKENIZER_FILE = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
# The original XLNet splits pieces such as "2000," after encoding. A tokenizer.json avoids them by a lower score.
NUMBER_PENALTY = 100.0

_XLNET_CONTROL_PIECES = ("<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>")
_SPARE_TOKEN = re.compile(r"\[unused\d+\]")


@dataclass(frozen=True)
class Vocabulary:
    path: str
    content: bytes
    tokens: list[str]


def ends_a_number(piece: str) -> bool:
    return piece.endswith(",") and piece[-2:-1].isdigit()


def parse_vocabulary(family: Family, content: bytes, path: str) -> Vocabulary:
    try:
        tokens = _FORMATS[family.name].tokens(content)
    except (ValueError, DecodeError):
        raise UserError(
            f"{path} ({len(content):,} bytes) is cut off, or is not a vocabulary for {family.title}. "
            f"Set {family.vocabulary_flag} to the {family.vocabulary_file} that came with the checkpoint."
        ) from None
    return Vocabulary(path, content, tokens)


def read_vocabulary(family: Family, path: str) -> Vocabulary:
    """Reads the family's own vocabulary file, or makes one from a tokenizer.json."""
    if not path.endswith(".json"):
        return parse_vocabulary(family, read_bytes(path), path)
    tokenizer = read_json(path)
    try:
        content = _FORMATS[family.name].rebuild(tokenizer)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(
            f"{path} does not hold a whole {family.title} tokenizer. "
            f"Set {family.vocabulary_flag} to the model's {family.vocabulary_file}, if it has one."
        ) from None
    return parse_vocabulary(family, content, path)


def choose_vocabulary(family: Family, folder: str | None, path: str | None) -> Vocabulary:
    """The vocabulary at `path`, which must agree with any in the weights' folder; or else the folder's."""
    own_path = None if folder is None else file_in(folder, family.vocabulary_file) or file_in(folder, TOKENIZER_FILE)
    if path is None:
        if own_path is None:
            where = "without --init_checkpoint" if folder is None else f"in {folder or '.'}"
            raise UserError(f"There is no {family.vocabulary_file} {where}. Set {family.vocabulary_flag}.")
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
            f"Set {family.vocabulary_flag} to the {family.vocabulary_file} that came with the model."
        )


def normalizer_steps(tokenizer: dict[str, Any]) -> list[dict[str, Any]]:
    """The normalisers of a tokenizer.json, in order."""
    normalizer = tokenizer.get("normalizer") or {}
    return normalizer.get("normalizers", [normalizer])


def _check_same(family: Family, given: Vocabulary, own: Vocabulary) -> None:
    # Sizes are left to `check_size`. BERT's spare tokens are there to be renamed.
    for index, (token, expected) in enumerate(zip(given.tokens, own.tokens, strict=False)):
        if token != expected and not _SPARE_TOKEN.fullmatch(expected):
            raise UserError(
                f"{given.path} is not the checkpoint's vocabulary: its token {index} is {token!r}, where {own.path} "
                f"has {expected!r}. Leave out {family.vocabulary_flag} to use the checkpoint's own."
            )


def _wordpiece_tokens(content: bytes) -> list[str]:
    # Not splitlines: the released Chinese vocabulary has U+2028 as a token.
    tokens = [line.strip() for line in content.decode("utf-8-sig").removesuffix("\n").split("\n")]
    if not {"[UNK]", "[CLS]", "[SEP]"} <= set(tokens):
        raise ValueError("special tokens are missing")
    return tokens


def _sentencepiece_tokens(content: bytes) -> list[str]:
    model = ModelProto.FromString(content)
    if not model.pieces or not model.HasField("normalizer_spec"):  # The file ends with the latter.
        raise ValueError("the model is incomplete")
    return [piece.piece for piece in model.pieces]


def _rebuild_wordpiece(tokenizer: dict[str, Any]) -> bytes:
    model = tokenizer["model"]
    if model["continuing_subword_prefix"] != "##":
        raise ValueError("not WordPiece")
    tokens = {index: token for token, index in model["vocab"].items()}
    if max(tokens) > 2 * len(tokens):
        raise ValueError("the ids are not line numbers")
    # A token that was on two lines has only its last id here.
    return "".join(f"{tokens.get(index, f'[unused{index}]')}\n" for index in range(max(tokens) + 1)).encode()


def _rebuild_sentencepiece(tokenizer: dict[str, Any]) -> bytes:
    """A tokenizer.json lacks only the kinds of the pieces, and XLNet's training recipe fixes those."""
    model = ModelProto()
    for index, (piece, score) in enumerate(tokenizer["model"]["vocab"]):
        if index == tokenizer["model"]["unk_id"]:
            kind = PieceKind.UNKNOWN
        elif piece in _XLNET_CONTROL_PIECES:
            kind = PieceKind.CONTROL
        else:
            kind = PieceKind.USER_DEFINED if score == 0 else PieceKind.NORMAL
        penalised = ends_a_number(piece) and score < -NUMBER_PENALTY
        model.pieces.add(piece=piece, score=score + NUMBER_PENALTY * penalised, kind=kind)
    (rules,) = (step["precompiled_charsmap"] for step in normalizer_steps(tokenizer) if step["type"] == "Precompiled")
    model.normalizer_spec.precompiled_charsmap = base64.b64decode(rules)
    return model.SerializeToString()


@dataclass(frozen=True)
class _Format:
    tokens: Callable[[bytes], list[str]]
    rebuild: Callable[[dict[str, Any]], bytes]


_FORMATS = {
    "bert": _Format(_wordpiece_tokens, _rebuild_wordpiece),
    "xlnet": _Format(_sentencepiece_tokens, _rebuild_sentencepiece),
}
