"""BERT's tokenizer, id for id as the original.

The rules are written once, as steps of the `tokenizers` library, so training and the exports run the same ones. The
library's ready-made BERT normaliser is not used: it differs from the original in the final sigma, in private-use
characters and in its Unicode tables.
"""

import hashlib
import string
import unicodedata
from collections.abc import Sequence
from functools import cache, cached_property, reduce
from itertools import chain, filterfalse, groupby
from operator import iadd
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from xltune.data.tokenizers.tokenizer import (
    SPECIAL_ROLES,
    SURROGATE,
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
# Unicode keeps its punctuation, marks and controls in planes 0, 1 and 14.
_CODE_POINTS = (range(0x20000), range(0xE0000, 0xE1000))
# The library refuses a lone surrogate. This code point is no character, so its word is [UNK], as in the original.
_NO_CHARACTER = "\U0010ffff"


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
        valid = [run if run.isascii() else SURROGATE.sub(_NO_CHARACTER, run) for run in new]
        encodings = self._native.encode_batch_fast(valid, add_special_tokens=False)
        ids_of.update(zip(new, (tuple(encoding.ids) for encoding in encodings), strict=True))
        self._remembered_chars += sum(map(len, new))
        return [reduce(iadd, map(ids_of.__getitem__, row), []) for row in rows]

    def as_library_tokenizer(self) -> tokenizers.Tokenizer:
        return self._with_special_tokens(_library_wordpiece(self._ids, self.lower_case))

    def portable_rules(self) -> tuple[tokenizers.Tokenizer, dict[int, list[int]]]:
        return self._native, {}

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
    def _native(self) -> tokenizers.Tokenizer:
        """The library wants ids without gaps, so a line that must never match gets a name that no word can have."""
        entries = {
            token if self._ids[token] == index and token not in ("", "##") else f" {index}": index
            for index, token in enumerate(self.tokens)
        }
        return _library_wordpiece(entries, self.lower_case)


def _library_wordpiece(ids: dict[str, int], lower_case: bool) -> tokenizers.Tokenizer:
    """BERT's rules: clean the text, lower-case it without accents, split it into words, and match their pieces."""
    native = tokenizers.Tokenizer(models.WordPiece(ids, unk_token="[UNK]", max_input_chars_per_word=_MAX_WORD_LENGTH))
    steps = [replacing(_LINE_BREAKS, " "), replacing(f"[{_characters_of('Cc', 'Cf')}\ufffd]", "")]
    if lower_case:
        steps += [normalizers.NFD(), replacing(f"[{_characters_of('Mn')}]", ""), *python_lower_casing()]
    native.normalizer = normalizers.Sequence(steps)
    ascii_signs = "".join(f"\\{sign}" for sign in string.punctuation)  # BERT counts $, + and the like as punctuation
    ideographs = "".join(_span(first, last) for first, last in _CJK_IDEOGRAPHS)
    alone = pre_tokenizers.Split(Regex(f"[{ascii_signs}{_characters_of('P')}{ideographs}]"), "isolated")
    native.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), alone])
    native.decoder = decoders.WordPiece()
    return native


@cache
def _characters_of(*categories: str) -> str:
    """Those Unicode categories as the inside of a regular expression's [], by Python's tables as in the original."""
    spans = []
    for codes in _CODE_POINTS:
        for is_wanted, run in groupby(codes, lambda code: unicodedata.category(chr(code)).startswith(categories)):
            if is_wanted:
                members = list(run)
                spans.append(_span(members[0], members[-1]))
    return "".join(spans)


def _span(first: int, last: int) -> str:
    return rf"\x{{{first:X}}}-\x{{{last:X}}}"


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
