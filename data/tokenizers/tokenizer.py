"""What every tokenizer gives."""

import abc
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import tokenizers
from tokenizers import Regex, normalizers

SPECIAL_ROLES = ("unk", "cls", "sep", "pad", "mask")
SURROGATE = re.compile("[\ud800-\udfff]")  # half of a UTF-16 pair, which the native libraries refuse
# Unicode's rule: a sigma after a cased letter and before none, not counting marks and apostrophes between them.
_FINAL_SIGMA = r"[\p{Cased}&&\P{Case_Ignorable}]\p{Case_Ignorable}*\KΣ(?!\p{Case_Ignorable}*+\p{Cased})"


@dataclass(frozen=True)
class Template:
    """An example's parts in order, each with its segment id. A part is a special token's id, or text "A" or "B"."""

    parts: tuple[tuple[int | str, int], ...]

    @property
    def special_ids(self) -> list[int]:
        return [part for part, _ in self.parts if isinstance(part, int)]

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
    file_name: ClassVar[str]  # of its vocabulary
    # For a model that does not state its casing: True lower-cases unless the vocabulary has capitals, and refuses a
    # flag that contradicts it. False keeps the case, and leaves the choice to the user.
    casing_follows_vocabulary: ClassVar[bool] = False
    matches_special_tokens: ClassVar[bool] = False  # or else [MASK] in a text is plain text

    tokens: list[str]  # by id
    special_tokens: dict[str, str]  # by role, for those of `SPECIAL_ROLES` that the vocabulary has
    single: Template
    pair: Template
    marks_segments = True  # False if the model was trained with segment 0 for both texts of a pair
    fingerprint: str  # of the vocabulary and the casing

    def __init__(self, vocabulary: bytes, *, lower_case: bool) -> None:
        """`vocabulary` is the content of its file."""
        self.vocabulary, self.lower_case = vocabulary, lower_case

    @abc.abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without special tokens."""

    @abc.abstractmethod
    def as_library_tokenizer(self) -> tokenizers.Tokenizer:
        """The same rules in the `tokenizers` library, which writes them as a tokenizer.json."""

    def portable_rules(self) -> tuple[tokenizers.Tokenizer, dict[int, list[int]]]:
        """A library tokenizer that gives the ids of `encode`, once the listed ids are replaced by their lists."""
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

    def decode(self, ids: Sequence[int]) -> str:
        """An example's ids as text, without the special tokens at its ends."""
        known, special = [int(index) for index in ids if index < len(self.tokens)], self.pair.special_ids
        text = [place for place, index in enumerate(known) if index not in special]
        return self._join(known[text[0] : text[-1] + 1]) if text else ""

    def id_of(self, role: str) -> int | None:
        """The id of a special token, such as "mask", if the vocabulary has it."""
        token = self.special_tokens.get(role)
        return max((index for index, other in enumerate(self.tokens) if other == token), default=None)

    def _with_special_tokens(self, native: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
        def spelled(template: Template) -> list[str]:
            return [f"{self.tokens[p] if isinstance(p, int) else '$' + p}:{segment}" for p, segment in template.parts]

        native.add_special_tokens(list(self.special_tokens.values()))
        used = [(self.tokens[index], index) for index in set(self.pair.special_ids)]
        native.post_processor = tokenizers.processors.TemplateProcessing(spelled(self.single), spelled(self.pair), used)
        return native


def replacing(pattern: str, content: str) -> normalizers.Normalizer:
    return normalizers.Replace(Regex(pattern), content)


def python_lower_casing() -> list[normalizers.Normalizer]:
    """Unlike the library, Python gives a sigma at the end of a word its final form."""
    return [replacing(_FINAL_SIGMA, "ς"), normalizers.Lowercase()]


def normalizer_steps(content: dict[str, Any]) -> list[dict[str, Any]]:
    """The normalisers of a tokenizer.json, in order."""
    normalizer = content.get("normalizer") or {}
    return normalizer.get("normalizers", [normalizer])
