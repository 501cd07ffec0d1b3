"""XLNet's tokenizer, id for id as the original."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

import sentencepiece

from processors import UserError

_WORD_START = "▁"
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
_SURROGATE = re.compile("[\ud800-\udfff]")
# The original never looks these two up.
_FIXED_IDS = {"<cls>": 3, "<sep>": 4}


class SentencePiece:
    """Encodes text with the content of a `spiece.model`."""

    def __init__(self, model: bytes, *, lower_case: bool) -> None:
        self._native = _load(model)
        self.tokens: list[str] = self._native.id_to_piece(list(range(len(self._native))))
        self.lower_case = lower_case
        self.fingerprint = hashlib.sha256(f"sentencepiece {lower_case} ".encode() + model).hexdigest()
        self._ids = {token: index for index, token in enumerate(self.tokens)}
        self.cls_id = self._ids.get("<cls>", _FIXED_IDS["<cls>"])
        self.sep_id = self._ids.get("<sep>", _FIXED_IDS["<sep>"])
        self.mask_id = self._ids.get("<mask>")
        self._unknown_id = self._native.unk_id()
        self._number_ids = {
            index: self._piece_ids(token) for index, token in enumerate(self.tokens) if _ends_a_number(token)
        }

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without special tokens."""
        if len(texts) == 0:
            return []
        normalized = [self._normalize(text) for text in texts]
        rows = self._native.encode(normalized, num_threads=-1)
        return [self._split_numbers(ids, text) for ids, text in zip(rows, normalized, strict=True)]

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
    text = unicodedata.normalize("NFKD", _SURROGATE.sub("\ufffd", run.group()))  # Native code refuses surrogates.
    return "".join(char for char in text if not unicodedata.combining(char))


def _load(model: bytes) -> sentencepiece.SentencePieceProcessor:
    native = sentencepiece.SentencePieceProcessor()
    try:
        native.load_from_serialized_proto(model)
    except (RuntimeError, OSError, ValueError):
        raise UserError(
            f"The vocabulary ({len(model):,} bytes) is not a SentencePiece model, or is cut off. "
            "Set --spiece_model_file to the spiece.model that came with the checkpoint."
        ) from None
    return native
