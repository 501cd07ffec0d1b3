"""BERT's tokenizer, id for id as the original.

The `tokenizers` library's own BERT normaliser differs from the original (final sigma, private-use characters, its
Unicode tables), so text is split into words here and only the matching of word pieces is native.
"""

import hashlib
import string
import unicodedata
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain, filterfalse
from operator import iadd

import tokenizers

from processors import UserError

_MAX_WORD_LENGTH = 200
_REMEMBERED_CHARS = 2_000_000  # about 50 MB of English words with their ids
_REQUIRED_TOKENS = ("[UNK]", "[CLS]", "[SEP]")
_CJK_IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)
# Cleaning removes this character, so afterwards it can stand for a lone surrogate, which native code refuses.
_UNMATCHABLE = "\ufffd"


class _Translation(dict[int, str]):
    """A table for `str.translate` that asks its rule once about each character."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        self[code] = self._rule(chr(code))
        return self[code]


def _clean(char: str) -> str:
    category = unicodedata.category(char)
    if char in "\t\n\r":
        return " "
    if category in ("Cc", "Cf") or char == _UNMATCHABLE:
        return ""
    if category == "Cs":
        return _UNMATCHABLE
    return f" {char} " if any(first <= ord(char) <= last for first, last in _CJK_IDEOGRAPHS) else char


def _is_punctuation(char: str) -> bool:
    return char in string.punctuation or unicodedata.category(char).startswith("P")


_CLEAN = _Translation(_clean)
_DROP_ACCENTS = _Translation(lambda char: "" if unicodedata.category(char) == "Mn" else char)
_ISOLATE_PUNCTUATION = _Translation(lambda char: f" {char} " if _is_punctuation(char) else char)


class WordPiece:
    """Encodes text with the content of a `vocab.txt`."""

    def __init__(self, vocab: bytes, *, lower_case: bool) -> None:
        self.tokens = _read_tokens(vocab)
        self.lower_case = lower_case
        self.fingerprint = hashlib.sha256(f"wordpiece {lower_case} ".encode() + vocab).hexdigest()
        ids = {token: index for index, token in enumerate(self.tokens)}  # Of two equal lines, the last counts.
        if missing := [token for token in _REQUIRED_TOKENS if token not in ids]:
            raise UserError(
                f"The vocabulary has no line {' or '.join(missing)}, so it is not a BERT vocabulary. "
                "Set --vocab_file to the vocab.txt that came with the checkpoint."
            )
        self.cls_id = ids["[CLS]"]
        self.sep_id = ids["[SEP]"]
        self.mask_id = ids.get("[MASK]")

        # The library wants ids without gaps, so a line that must never match gets a name that no word can have.
        entries = {
            token
            if ids[token] == index and token not in ("", "##") and _UNMATCHABLE not in token
            else f" {index}": index
            for index, token in enumerate(self.tokens)
        }
        native = tokenizers.Tokenizer(
            tokenizers.models.WordPiece(entries, unk_token="[UNK]", max_input_chars_per_word=_MAX_WORD_LENGTH)
        )
        native.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        # From tokenizers 1.0 on, only a compiled tokenizer encodes.
        self._encode_batch = native.compile().encode_batch if hasattr(native, "compile") else native.encode_batch_fast
        self._ids_of: dict[str, tuple[int, ...]] = {}
        self._remembered_chars = 0

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without special tokens."""
        # No rule looks across a space, and most runs between spaces recur, so each is encoded only once.
        if self._remembered_chars > _REMEMBERED_CHARS:
            self._ids_of, self._remembered_chars = {}, 0
        ids_of, rows = self._ids_of, [text.split(" ") for text in texts]
        new = list(set(filterfalse(ids_of.__contains__, chain.from_iterable(rows))))
        encodings = self._encode_batch([self._spaced_words(run) for run in new], add_special_tokens=False)
        ids_of.update(zip(new, (tuple(encoding.ids) for encoding in encodings), strict=True))
        self._remembered_chars += sum(map(len, new))
        return [reduce(iadd, map(ids_of.__getitem__, row), []) for row in rows]

    def _spaced_words(self, text: str) -> str:
        if text.isascii() and text.isalnum():
            return text.lower() if self.lower_case else text
        text = text.translate(_CLEAN)
        if self.lower_case:
            text = unicodedata.normalize("NFD", text.lower()).translate(_DROP_ACCENTS)
        return " ".join(text.translate(_ISOLATE_PUNCTUATION).split())


def _read_tokens(vocab: bytes) -> list[str]:
    try:
        text = vocab.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(
            f"The vocabulary is not UTF-8 text (byte {error.start}). "
            "Set --vocab_file to the vocab.txt that came with the checkpoint."
        ) from None
    # Not splitlines: the released Chinese vocabulary has U+2028 as a token.
    return [line.strip() for line in text.removesuffix("\n").split("\n")]
