"""Any tokenizer.json, run by the `tokenizers` library as it is written."""

import functools
import hashlib
import json
from collections.abc import Sequence

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from xltune.data.tokenizers.tokenizer import PROMPT_PIECE, SPECIAL_ROLES, SURROGATE, Template, Tokenizer
from xltune.processors import UserError

_WORD_STARTS = ("▁", "Ġ")  # a space, as SentencePiece and byte-level vocabularies spell it


class TokenizerJson(Tokenizer):
    """The file decides the casing, so `lower_case` is not used. A special token's name in a text is that token."""

    file_name = "tokenizer.json"
    matches_special_tokens = True

    def __init__(self, vocabulary: bytes, *, lower_case: bool = False) -> None:
        self._native, self.tokens = _load(vocabulary)
        normalizer = self._native.normalizer
        super().__init__(vocabulary, lower_case=normalizer is not None and "A" not in normalizer.normalize_str("A"))
        self.fingerprint = hashlib.sha256(b"tokenizer.json " + vocabulary).hexdigest()
        self.special_tokens = {
            role: token
            for role in SPECIAL_ROLES
            for token in (f"<{role}>", f"[{role.upper()}]")  # MPNet has <unk> and [UNK], and uses the latter
            if self._native.token_to_id(token) is not None
        }
        self.single, self.pair = self._template(None), self._template("b")
        if not self.single.special_ids:
            raise UserError("The tokenizer.json adds no special token to a text, so there is none to classify by.")
        self.marks_segments = any(segment for _, segment in self.pair.parts)
        if not self.marks_segments:  # Records mark the second text all the same, since students need to tell it.
            parts = [part for part, _ in self.pair.parts]
            self.pair = Template(tuple((part, int("B" in parts[: place + 1])) for place, part in enumerate(parts)))
        if PROMPT_PIECE.encode() in vocabulary:  # an export, whose templates have the prompt already
            self.prompt_ids = tuple(json.loads(vocabulary)["post_processor"]["special_tokens"][PROMPT_PIECE]["ids"])

    def with_prompt(self, prompt: str) -> Tokenizer:
        if self.prompt_ids or not prompt:
            return self
        prompted = super().with_prompt(prompt)
        assert isinstance(prompted, TokenizerJson)
        native = tokenizers.Tokenizer.from_str(self._native.to_str())  # a copy, since `_load` shares its result
        if prompt.endswith(" ") and isinstance(words := native.pre_tokenizer, pre_tokenizers.ByteLevel):
            # Here "word" and " word" are different tokens, and the text after the prompt starts with the second.
            space = [] if words.add_prefix_space else [normalizers.Prepend(" ")]
            native.normalizer = normalizers.Sequence([*filter(None, [native.normalizer]), *space])
        native.post_processor = prompted._library_templates()
        prompted._native = native
        return prompted

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        valid = [text if text.isascii() else SURROGATE.sub("\ufffd", text) for text in texts]
        return [encoding.ids for encoding in self._native.encode_batch_fast(valid, add_special_tokens=False)]

    def as_library_tokenizer(self) -> tokenizers.Tokenizer:
        return self._native

    def continues_word(self) -> list[bool]:
        if prefix := getattr(self._native.model, "continuing_subword_prefix", None):
            return [token.startswith(prefix) for token in self.tokens]
        # Only in scripts that have capitals: most others put no spaces between words, so a sentence would be one.
        return [not token.startswith(_WORD_STARTS) and token[:1].lower() != token[:1].upper() for token in self.tokens]

    def _join(self, ids: list[int]) -> str:
        return self._native.decode(ids, skip_special_tokens=False).strip()

    def _template(self, second: str | None) -> Template:
        """The library has several kinds of post-processor, so the template is read from what it does to an example."""
        example = self._native.encode("a", second)
        parts: list[tuple[int | str, int]] = []
        for token, segment, text in zip(example.ids, example.type_ids, example.sequence_ids, strict=True):
            if text is None:
                parts.append((token, segment))
            elif ("AB"[text], segment) not in parts:
                parts.append(("AB"[text], segment))
        if sum(isinstance(part, str) for part, _ in parts) != (2 if second else 1):
            raise UserError("The tokenizer.json drops the letters a and b, so its template cannot be found.")
        return Template(tuple(parts))


@functools.lru_cache(2)  # a multilingual file takes a second to load, and one call opens it several times
def _load(content: bytes) -> tuple[tokenizers.Tokenizer, list[str]]:
    try:
        native = tokenizers.Tokenizer.from_buffer(content)
    except ValueError as error:
        raise UserError(f"The tokenizers library cannot read it: {error}") from None
    native.no_padding()  # the run pads and truncates by its own flags
    native.no_truncation()
    size = max(native.get_vocab().values(), default=-1) + 1
    return native, [native.id_to_token(index) or "" for index in range(size)]
