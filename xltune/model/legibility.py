"""Whether a model can read a text.

A vocabulary that lacks the text's script gives unknown tokens, bytes, or one letter at a time. An English vocabulary
does spell German or French, so a model that is declared to know only English is also checked for the text's language.
"""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xltune.data.cache import encode
from xltune.data.features import Featurizer
from xltune.data.store import Store
from xltune.data.tokenizers.tokenizer import Tokenizer
from xltune.model.text_model import Backbone
from xltune.modeling.checkpoints.suggestions import SMALL_MULTILINGUAL
from xltune.processors import Example
from xltune.processors.corpus import Stream

_SAMPLE = 1000  # examples
_MOST_UNKNOWN = 0.1
_MOST_FRAGMENTS = 0.4  # a vocabulary that fits the language has single letters too, as short words and endings
_BYTE = re.compile("\ufffd|<0x[0-9A-F]{2}>")  # how part of a character decodes
_ENGLISH = re.compile(r"(en|eng|english)(-.+)?")  # as cards name it
_WORD = re.compile(r"[^\W\d_]+")
# These make up 11% to 29% of the words of English data sets, and under 1% of German ones.
_ENGLISH_WORDS = re.compile(
    "the|and|of|to|with|that|this|you|it|is|for|are|have|not|what|how|my|from|be", re.IGNORECASE
)
_FEWEST_ENGLISH_WORDS = 0.1
_MOST_ENGLISH_PIECES = 1.3  # tokens a word, in an English vocabulary. English prose has 1.0 to 1.2, and German about 2.
_MOST_FOREIGN = 0.4  # of the words. Terse English, such as the titles of bug reports, reaches 0.25.


@dataclass(frozen=True)
class Legibility:
    """Shares of a text's tokens."""

    unknown: float
    fragments: float  # parts of a character, or single letters outside ASCII

    @property
    def is_poor(self) -> bool:
        return self.unknown > _MOST_UNKNOWN or self.fragments > _MOST_FRAGMENTS


def legibility(tokenizer: Tokenizer, store: Store) -> Legibility:
    """Judged on evenly spaced examples."""
    tokens = np.concatenate([np.zeros(0, int), *(ids[tokenizer.is_text(ids)] for ids in _sampled_ids(store))])
    ids, counts = np.unique(tokens, return_counts=True)
    shares = counts / max(1, int(counts.sum()))
    is_fragment = np.array([_is_fragment(tokenizer.decode([index])) for index in ids], bool)
    return Legibility(float(shares[ids == tokenizer.id_of("unk")].sum()), float(shares[is_fragment].sum()))


def sample_of(examples: Stream, count: int, featurizer: Featurizer) -> Store:
    """An evenly spaced sample of a stream that has `count` examples, tokenised."""
    return Store([encode(list(itertools.islice(examples(), 0, None, _step(count))), featurizer)[0]])


def can_read(backbone: Backbone, texts: Sequence[str]) -> bool:
    """Whether the encoder's vocabulary and declared languages suit these texts."""
    sample = sample_of(lambda: (Example("", text) for text in texts), len(texts), backbone.featurizer)
    return not vocabulary_warnings(backbone, sample, "given")


def vocabulary_warnings(backbone: Backbone, store: Store, split: str) -> list[str]:
    """One warning if the model cannot read the examples of `split`, such as "train"."""
    tokenizer, remedy = backbone.tokenizer, f"Use a multilingual model, such as --init_checkpoint={SMALL_MULTILINGUAL}"
    found = legibility(tokenizer, store)
    if not found.is_poor:
        is_english = backbone.languages and all(map(_ENGLISH.fullmatch, backbone.languages))
        if is_english and (share := _foreign_share(tokenizer, store)) > _MOST_FOREIGN:
            return [f"The model knows only English, and {share:.0%} of the {split} text seems not to be. {remedy}."]
        return []
    if found.unknown > _MOST_UNKNOWN:
        finding = f"{found.unknown:.0%} of its tokens are {tokenizer.special_tokens['unk']}"
    else:
        finding = f"{found.fragments:.0%} of its tokens are single letters or parts of a character"
    if len(tokenizer.tokens) >= 250_000:  # it is a multilingual model already
        remedy = "Check the file's --encoding, or use a model that was made for this language"
    return [f"The model's vocabulary cannot read the {split} text: {finding}. {remedy}."]


def _foreign_share(tokenizer: Tokenizer, store: Store) -> float:
    """The share of all words that are in examples which do not look English to an English vocabulary.

    Such an example has few of English's commonest words, and its words take many tokens. Either sign
    alone would also catch lists of keywords, or prose that is full of names.
    """
    examples = [_WORD.findall(tokenizer.decode(ids.tolist())) for ids in _sampled_ids(store)]
    foreign = 0
    for words, pieces in zip(examples, tokenizer.encode([" ".join(words) for words in examples]), strict=True):
        lacks_common_words = sum(bool(_ENGLISH_WORDS.fullmatch(w)) for w in words) < _FEWEST_ENGLISH_WORDS * len(words)
        if lacks_common_words and len(pieces) > _MOST_ENGLISH_PIECES * len(words):
            foreign += len(words)
    return foreign / max(1, sum(map(len, examples)))


def _sampled_ids(store: Store) -> list[np.ndarray]:
    rows = np.arange(0, len(store), _step(len(store)))
    batch = store.rows(rows, int(store.lengths[rows].max(initial=0)))
    return [ids[:length] for ids, length in zip(batch["input_ids"], store.lengths[rows], strict=True)]


def _step(count: int) -> int:
    return max(1, -(-count // _SAMPLE))


def _is_fragment(text: str) -> bool:
    text = text.removeprefix("##")
    if _BYTE.search(text):
        return True
    # A wide character, as of Chinese, is a word or a syllable. Korean's are split into letters by uncased models.
    is_letter = len(text) == 1 and not text.isascii() and unicodedata.category(text)[0] in "LM"
    return is_letter and (unicodedata.east_asian_width(text) != "W" or "\u1100" <= text <= "\u11ff")
