"""XLNet's tokenizer, id for id as the original.

`encode` runs SentencePiece itself, and the exports get the same rules as steps of the `tokenizers` library. Those
cannot serve for both: the library's Unicode tables are older, and its steps here cover only unigram models.
"""

import base64
import hashlib
import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any

import sentencepiece
import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from xltune.data.tokenizers.spiece_schema import UNIGRAM, ModelProto, PieceKind
from xltune.data.tokenizers.tokenizer import (
    SPECIAL_ROLES,
    SURROGATE,
    Template,
    Tokenizer,
    normalizer_steps,
    python_lower_casing,
    replacing,
)
from xltune.processors.errors import CannotExpress, UserError

_WORD_START = "▁"
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_CONTROL_PIECES = ("<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>")
# The original splits a piece such as "2000," in two after encoding. A tokenizer.json cannot, so there such pieces get
# a score that is too low to be chosen.
_NUMBER_PENALTY = 100.0


class SentencePiece(Tokenizer):
    """Encodes text with the content of a `spiece.model`."""

    file_name = "spiece.model"

    def __init__(self, vocabulary: bytes, *, lower_case: bool) -> None:
        super().__init__(vocabulary, lower_case=lower_case)
        self._native = _load(vocabulary)
        self.tokens = self._native.id_to_piece(list(range(len(self._native))))
        self.fingerprint = hashlib.sha256(f"sentencepiece {lower_case} ".encode() + vocabulary).hexdigest()
        self._ids = {token: index for index, token in enumerate(self.tokens)}
        self.special_tokens = {role: f"<{role}>" for role in SPECIAL_ROLES if f"<{role}>" in self._ids}
        cls, sep = self._ids.get("<cls>", 3), self._ids.get("<sep>", 4)  # The original never looks these two up.
        self.single = Template((("A", 0), (sep, 0), (cls, 2)))
        self.pair = Template((("A", 0), (sep, 0), ("B", 1), (sep, 1), (cls, 2)))
        self._unknown_id = self._native.unk_id()
        self._number_ids = {
            index: self._piece_ids(token) for index, token in enumerate(self.tokens) if _ends_a_number(token)
        }

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        if len(texts) == 0:
            return []
        normalized = [self._normalize(text) for text in texts]
        rows = self._native.encode(normalized, num_threads=-1)
        return [self._split_numbers(ids, text) for ids, text in zip(rows, normalized, strict=True)]

    def as_library_tokenizer(self) -> tokenizers.Tokenizer:
        return self._with_special_tokens(self._library_unigram(_NUMBER_PENALTY))

    def portable_rules(self) -> tuple[tokenizers.Tokenizer, dict[int, list[int]]]:
        return self._library_unigram(0.0), self._number_ids

    def _library_unigram(self, number_penalty: float) -> tokenizers.Tokenizer:
        model = ModelProto.FromString(self.vocabulary)
        if model.trainer_spec.model_type != UNIGRAM or not {"cls", "sep"} <= self.special_tokens.keys():
            raise CannotExpress(
                "A tokenizer.json needs a SentencePiece model of the unigram type, with <cls> and <sep>, and this is "
                "not one. Serve this model as a SavedModel."
            )
        scores = [(p.piece, p.score - number_penalty * _ends_a_number(p.piece)) for p in model.pieces]
        native = tokenizers.Tokenizer(models.Unigram(scores, self._unknown_id, model.trainer_spec.byte_fallback))
        combining = "".join(chr(code) for code in range(sys.maxunicode) if unicodedata.combining(chr(code)))
        steps = [replacing(r"[\s\x{1C}-\x{1F}]+", " "), replacing("``|''", '"')]
        steps += [normalizers.NFKD(), replacing(f"[{combining}]", "")]
        if self.lower_case:
            steps += python_lower_casing()
        if rules := model.normalizer_spec.precompiled_charsmap:
            steps.append(normalizers.Precompiled(rules))
        native.normalizer = normalizers.Sequence(steps)
        # SentencePiece never matches its control pieces in text; a cut inside them has the same effect.
        cut = pre_tokenizers.Split(Regex(r"<(?:unk|/?s|cls|sep|pad|mask|eod)(?=>)"), "merged_with_previous")
        native.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(), cut]
        )
        native.decoder = decoders.Metaspace()
        return native

    @classmethod
    def has_rules_of(cls, content: dict[str, Any]) -> bool:
        return "unk_id" in content["model"] and any(
            step.get("type") == "Precompiled" for step in normalizer_steps(content)
        )

    @classmethod
    def vocabulary_from_json(cls, content: dict[str, Any]) -> bytes:
        """A tokenizer.json lacks only the kinds of the pieces, and XLNet's training recipe fixes those."""
        model = ModelProto()
        for index, (piece, score) in enumerate(content["model"]["vocab"]):
            if index == content["model"]["unk_id"]:
                kind = PieceKind.UNKNOWN
            elif piece in _CONTROL_PIECES:
                kind = PieceKind.CONTROL
            else:
                kind = PieceKind.USER_DEFINED if score == 0 else PieceKind.NORMAL
            penalised = _ends_a_number(piece) and score < -_NUMBER_PENALTY
            model.pieces.add(piece=piece, score=score + _NUMBER_PENALTY * penalised, kind=kind)
        (rules,) = (step["precompiled_charsmap"] for step in normalizer_steps(content) if step["type"] == "Precompiled")
        model.normalizer_spec.precompiled_charsmap = base64.b64decode(rules)
        return model.SerializeToString()

    def continues_word(self) -> list[bool]:
        return [not token.startswith(_WORD_START) for token in self.tokens]

    def _join(self, ids: list[int]) -> str:
        return "".join(self.tokens[index] for index in ids).replace(_WORD_START, " ").strip()

    def _normalize(self, text: str) -> str:
        text = " ".join(text.split()).replace("``", '"').replace("''", '"')
        if not text.isascii():
            text = _NON_ASCII.sub(_decompose, text)
        return text.lower() if self.lower_case else text

    def _split_numbers(self, ids: list[int], text: str) -> list[int]:
        if self._unknown_id in ids:
            # The rule also applies to the text of an unknown piece, which its id does not tell.
            return [index for piece in self._native.encode_as_pieces(text) for index in self._piece_ids(piece)]
        if self._number_ids.keys().isdisjoint(ids):
            return ids
        return [part for index in ids for part in self._number_ids.get(index, (index,))]

    def _piece_ids(self, piece: str) -> list[int]:
        """A piece such as `2000,` is encoded again as the number and the comma."""
        if not _ends_a_number(piece):
            return [self._ids.get(piece, self._unknown_id)]
        first, *rest = self._native.encode_as_pieces(piece[:-1].replace(_WORD_START, ""))
        if not piece.startswith(_WORD_START):
            first = first.removeprefix(_WORD_START)
        return [self._ids.get(part, self._unknown_id) for part in (first, *rest, ",") if part]


def _ends_a_number(piece: str) -> bool:
    return piece.endswith(",") and piece[-2:-1].isdigit()


def _decompose(run: re.Match[str]) -> str:
    text = unicodedata.normalize("NFKD", SURROGATE.sub("\ufffd", run.group()))
    return "".join(char for char in text if not unicodedata.combining(char))


def _load(model: bytes) -> sentencepiece.SentencePieceProcessor:
    native = sentencepiece.SentencePieceProcessor()
    try:
        native.load_from_serialized_proto(model)
        if not ModelProto.FromString(model).HasField("normalizer_spec"):  # The file ends with it.
            raise ValueError("the model is incomplete")
    except (RuntimeError, OSError, ValueError):
        raise UserError(
            f"The vocabulary ({len(model):,} bytes) is not a SentencePiece model, or is cut off. "
            "Set --spiece_model_file to the spiece.model that came with the checkpoint."
        ) from None
    return native
