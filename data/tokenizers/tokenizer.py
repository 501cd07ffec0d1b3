"""What every tokenizer gives."""

import abc
import copy
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import tokenizers
from tokenizers import Regex, normalizers

SPECIAL_ROLES = ("unk", "cls", "sep", "pad", "mask")
PROMPT_PIECE = "xltune_prompt"  # the name of a prompt's tokens in the template of a tokenizer.json
SURROGATE = re.compile("[\ud800-\udfff]")  # half of a UTF-16 pair, which the native libraries refuse
# Unicode's rule: a sigma after a cased letter and before none, not counting marks and apostrophes between them.
_FINAL_SIGMA = r"[\p{Cased}&&\P{Case_Ignorable}]\p{Case_Ignorable}*\KΣ(?!\p{Case_Ignorable}*+\p{Cased})"


@dataclass(frozen=True)
class Template:
    """An example's parts in order, each with its segment id. A part is a fixed token's id, or text "A" or "B"."""

    parts: tuple[tuple[int | str, int], ...]

    @property
    def special_ids(self) -> list[int]:
        """The fixed tokens: those such as [CLS], and a prompt's."""
        return [part for part, _ in self.parts if isinstance(part, int)]

    @property
    def text_start(self) -> int:
        """The position of text A, among the parts and so also in an example."""
        return [part for part, _ in self.parts].index("A")

    def with_prompt(self, ids: Sequence[int]) -> "Template":
        start = self.text_start
        prompt = ((index, self.parts[start][1]) for index in ids)
        return Template((*self.parts[:start], *prompt, *self.parts[start:]))

    def fill(self, a: list[int], b: list[int]) -> tuple[list[int], list[int]]:
        """The example's token ids and segment ids."""
        ids: list[int] = []
        segments: list[int] = []
        for part, segment in self.parts:
            piece = [part] if isinstance(part, int) else a if part == "A" else b
            ids += piece
            segments += [segment] * len(piece)
        return ids, segments


class Tokenizer(abc.ABC):
    file_name: ClassVar[str]  # the name of its vocabulary file
    # For a model that does not state its casing: True lower-cases unless the vocabulary has capitals, and refuses a
    # flag that contradicts it. False keeps the case, and leaves the choice to the user.
    casing_follows_vocabulary: ClassVar[bool] = False
    matches_special_tokens: ClassVar[bool] = False  # whether "[MASK]" in a text is that token, and not plain text

    tokens: list[str]  # by id
    special_tokens: dict[str, str]  # by role, for those of `SPECIAL_ROLES` that the vocabulary has
    single: Template
    pair: Template
    marks_segments = True  # False if the model was trained with segment 0 for both texts of a pair
    prompt_ids: tuple[int, ...] = ()  # both templates have these right before text A
    fingerprint: str  # of the vocabulary, the casing and the prompt

    def __init__(self, vocabulary: bytes, *, lower_case: bool) -> None:
        """`vocabulary` is the content of its file."""
        self.vocabulary, self.lower_case = vocabulary, lower_case

    def with_prompt(self, prompt: str) -> "Tokenizer":
        """A tokenizer whose templates put `prompt` before the first text, so that no truncation can remove it."""
        if not prompt:
            return self
        prompted = copy.copy(self)
        prompted.prompt_ids = ids = tuple(self.encode([prompt.rstrip(" ")])[0])  # the space goes with the next word
        prompted.single, prompted.pair = self.single.with_prompt(ids), self.pair.with_prompt(ids)
        prompted.fingerprint = hashlib.sha256(f"{self.fingerprint} {prompt}".encode()).hexdigest()
        return prompted

    @abc.abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without special tokens or a prompt."""

    @abc.abstractmethod
    def as_library_tokenizer(self) -> tokenizers.Tokenizer:
        """The same rules in the `tokenizers` library, which writes them as a tokenizer.json."""

    def portable_rules(self) -> tuple[tokenizers.Tokenizer, dict[int, list[int]]]:
        """A library tokenizer, and ids to replace by several others. Together they give the ids of `encode`."""
        return self.as_library_tokenizer(), {}

    @classmethod
    def has_rules_of(cls, content: dict[str, Any]) -> bool:
        """Whether this class can stand in for a tokenizer.json."""
        return False

    @classmethod
    def vocabulary_from_json(cls, content: dict[str, Any]) -> bytes:
        """The content of its file, from a tokenizer.json whose rules it has."""
        raise NotImplementedError

    @abc.abstractmethod
    def continues_word(self) -> list[bool]:
        """For each token, whether it is a later piece of a word."""

    @abc.abstractmethod
    def _join(self, ids: list[int]) -> str: ...

    def is_text(self, ids: np.ndarray) -> np.ndarray:
        """Which tokens of examples [..., L] are neither special nor the prompt. A text may use the prompt's words."""
        found = ~np.isin(ids, [index for index in self.pair.special_ids if index not in self.prompt_ids])
        end = self.single.text_start
        start = end - len(self.prompt_ids)
        if ids.shape[-1] >= end:
            found[..., start:end] &= (ids[..., start:end] != self.prompt_ids).any(-1, keepdims=True)
        return found

    def decode(self, ids: Sequence[int]) -> str:
        """An example's ids as text, without the prompt and the special tokens at its ends."""
        known = [int(index) for index in ids if index < len(self.tokens)]
        text = np.flatnonzero(self.is_text(np.array(known, int)))
        return self._join(known[text[0] : text[-1] + 1]) if len(text) else ""

    def id_of(self, role: str) -> int | None:
        """The id of a special token, such as "mask", if the vocabulary has it."""
        token = self.special_tokens.get(role)
        return max((index for index, other in enumerate(self.tokens) if other == token), default=None)

    def _with_special_tokens(self, native: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
        native.add_special_tokens(list(self.special_tokens.values()))
        native.post_processor = self._library_templates()
        return native

    def _library_templates(self) -> tokenizers.processors.PostProcessor:
        """The templates in the library's form, with the prompt as one piece of them."""
        pieces = {self.tokens[index]: [index] for index in self.pair.special_ids if index not in self.prompt_ids}
        pieces |= {PROMPT_PIECE: list(self.prompt_ids)} if self.prompt_ids else {}

        def spelled(template: Template) -> list[str]:
            parts = [(self.tokens[p] if isinstance(p, int) else f"${p}", segment) for p, segment in template.parts]
            if self.prompt_ids:
                end = template.text_start
                parts[end - len(self.prompt_ids) : end] = [(PROMPT_PIECE, parts[end][1])]
            return [f"{name}:{segment if self.marks_segments else 0}" for name, segment in parts]

        return tokenizers.processors.TemplateProcessing(
            spelled(self.single),
            spelled(self.pair),
            [{"id": name, "ids": ids, "tokens": [self.tokens[i] for i in ids]} for name, ids in pieces.items()],
        )


def replacing(pattern: str, content: str) -> normalizers.Normalizer:
    return normalizers.Replace(Regex(pattern), content)


def python_lower_casing() -> list[normalizers.Normalizer]:
    """Unlike the library, Python gives a sigma at the end of a word its final form."""
    return [replacing(_FINAL_SIGMA, "ς"), normalizers.Lowercase()]


def normalizer_steps(content: dict[str, Any]) -> list[dict[str, Any]]:
    """The normalisers of a tokenizer.json, in order."""
    normalizer = content.get("normalizer") or {}
    return normalizer.get("normalizers", [normalizer])
