"""BERT's tokenizer, id for id as the original.

The `tokenizers` library's own BERT normaliser differs from the original (final sigma, private-use characters, its
Unicode tables), so text is split into words here and only the matching of word pieces is native.
"""

import hashlib
import string
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import chain, filterfalse
from operator import iadd
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from xltune.data.tokenizers.tokenizer import (
    SPECIAL_ROLES,
    Template,
    Tokenizer,
    normalizer_steps,
    python_lower_casing,
    replacing,
)
from xltune.processors import UserError

_MAX_WORD_LENGTH = 200
_REMEMBERED_CHARS = 2_000_000  # about 50 MB of English words with their ids
_LINE_BREAKS = r"[\t\n\r]"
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


class WordPiece(Tokenizer):
    """Encodes text with the content of a `vocab.txt`."""

    file_name = "vocab.txt"
    casing_follows_vocabulary = True

    def __init__(self, vocabulary: bytes, *, lower_case: bool) -> None:
        super().__init__(vocabulary, lower_case=lower_case)
        self.tokens = _read_tokens(vocabulary)
        self.fingerprint = hashlib.sha256(f"wordpiece {lower_case} ".encode() + vocabulary).hexdigest()
        self._ids = ids = {token: index for index, token in enumerate(self.tokens)}  # Of equal lines, the last counts.
        if missing := [token for token in _REQUIRED_TOKENS if token not in ids]:
            raise UserError(
                f"The vocabulary has no line {' or '.join(missing)}, so it is not a BERT vocabulary. "
                "Set --vocab_file to the vocab.txt that came with the checkpoint."
            )
        self.special_tokens = {role: f"[{role.upper()}]" for role in SPECIAL_ROLES if f"[{role.upper()}]" in ids}
        self.single = Template(((ids["[CLS]"], 0), ("A", 0), (ids["[SEP]"], 0)))
        self.pair = Template((*self.single.parts, ("B", 1), (ids["[SEP]"], 1)))
        self._ids_of: dict[str, tuple[int, ...]] = {}
        self._remembered_chars = 0

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # No rule looks across a space, and most runs between spaces recur, so each is encoded only once.
        if self._remembered_chars > _REMEMBERED_CHARS:
            self._ids_of, self._remembered_chars = {}, 0
        ids_of, rows = self._ids_of, [text.split(" ") for text in texts]
        new = list(set(filterfalse(ids_of.__contains__, chain.from_iterable(rows))))
        encodings = self._encode_batch([self._spaced_words(run) for run in new], add_special_tokens=False)
        ids_of.update(zip(new, (tuple(encoding.ids) for encoding in encodings), strict=True))
        self._remembered_chars += sum(map(len, new))
        return [reduce(iadd, map(ids_of.__getitem__, row), []) for row in rows]

    def as_library_tokenizer(self) -> tokenizers.Tokenizer:
        return self._with_special_tokens(self._with_word_rules(_library_wordpiece(self._ids)))

    def portable_rules(self) -> tuple[tokenizers.Tokenizer, dict[int, list[int]]]:
        return self._with_word_rules(_library_wordpiece(self._entries())), {}

    def _with_word_rules(self, native: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
        cleaning = [replacing(_LINE_BREAKS, " "), replacing(r"[\p{Cc}\p{Cf}\x{FFFD}]", "")]
        uncasing = [normalizers.NFD(), replacing(r"\p{Mn}", ""), *python_lower_casing()] if self.lower_case else []
        native.normalizer = normalizers.Sequence(cleaning + uncasing)
        ideographs = "".join(f"{chr(first)}-{chr(last)}" for first, last in _CJK_IDEOGRAPHS)
        alone = pre_tokenizers.Split(Regex(rf"[\p{{P}}$+<=>^`|~{ideographs}]"), "isolated")
        native.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), alone])
        native.decoder = decoders.WordPiece()
        return native

    @classmethod
    def has_rules_of(cls, content: dict[str, Any]) -> bool:
        model, rules = content["model"], normalizer_steps(content)[0]
        is_ours = rules.get("pattern") == {"Regex": _LINE_BREAKS}
        is_berts = (
            rules.get("type") == "BertNormalizer"
            and rules["handle_chinese_chars"]
            and rules["strip_accents"] in (None, rules["lowercase"])
        )
        tokens = {*_REQUIRED_TOKENS, *(token["content"] for token in content["added_tokens"])}
        return (
            (is_ours or is_berts) and model.get("continuing_subword_prefix") == "##" and tokens <= model["vocab"].keys()
        )

    @classmethod
    def vocabulary_from_json(cls, content: dict[str, Any]) -> bytes:
        tokens = {index: token for token, index in content["model"]["vocab"].items()}
        if max(tokens) > 2 * len(tokens):
            raise ValueError("the ids are not line numbers")
        # A token that was on two lines has only its last id here.
        return "".join(f"{tokens.get(index, f'[unused{index}]')}\n" for index in range(max(tokens) + 1)).encode()

    def continues_word(self) -> list[bool]:
        return [token.startswith("##") for token in self.tokens]

    def _join(self, ids: list[int]) -> str:
        return " ".join(self.tokens[index] for index in ids).replace(" ##", "")

    @cached_property
    def _encode_batch(self) -> Callable[..., list[Any]]:
        native = _library_wordpiece(self._entries())
        native.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return native.encode_batch_fast

    def _entries(self) -> dict[str, int]:
        """The library wants ids without gaps, so a line that must never match gets a name that no word can have."""

        def can_match(index: int, token: str) -> bool:
            return self._ids[token] == index and token not in ("", "##") and _UNMATCHABLE not in token

        return {token if can_match(index, token) else f" {index}": index for index, token in enumerate(self.tokens)}

    def _spaced_words(self, text: str) -> str:
        if text.isascii() and text.isalnum():
            return text.lower() if self.lower_case else text
        text = text.translate(_CLEAN)
        if self.lower_case:
            text = unicodedata.normalize("NFD", text.lower()).translate(_DROP_ACCENTS)
        return " ".join(text.translate(_ISOLATE_PUNCTUATION).split())


def _library_wordpiece(ids: dict[str, int]) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer(models.WordPiece(ids, unk_token="[UNK]", max_input_chars_per_word=_MAX_WORD_LENGTH))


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
