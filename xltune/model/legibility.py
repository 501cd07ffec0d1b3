"""Whether a vocabulary can read a text. One that cannot gives unknown tokens, bytes, or one letter at a time."""

import itertools
import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from xltune.data.cache import encode
from xltune.data.features import Featurizer
from xltune.data.store import Store
from xltune.data.tokenizers.tokenizer import Tokenizer
from xltune.modeling.checkpoints.suggestions import SMALL_MULTILINGUAL
from xltune.processors.corpus import Stream

_SAMPLE = 1000  # examples
_MOST_UNKNOWN = 0.1
_MOST_FRAGMENTS = 0.4  # a vocabulary that fits the language has single letters too, as short words and endings
_BYTE = re.compile("\ufffd|<0x[0-9A-F]{2}>")  # how part of a character decodes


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
    rows = np.arange(0, len(store), _step(len(store)))
    width = int(store.lengths[rows].max(initial=0))
    tokens = store.rows(rows, width)["input_ids"][np.arange(width) < store.lengths[rows, None]]
    ids, counts = np.unique(tokens[~np.isin(tokens, tokenizer.pair.special_ids)], return_counts=True)
    shares = counts / max(1, int(counts.sum()))
    is_fragment = np.array([_is_fragment(tokenizer.decode([index])) for index in ids], bool)
    return Legibility(float(shares[ids == tokenizer.id_of("unk")].sum()), float(shares[is_fragment].sum()))


def sample_of(examples: Stream, count: int, featurizer: Featurizer) -> Store:
    """Evenly spaced ones of `count` examples, tokenised."""
    return Store([encode(list(itertools.islice(examples(), 0, None, _step(count))), featurizer)[0]])


def vocabulary_warnings(tokenizer: Tokenizer, store: Store, split: str) -> list[str]:
    """One warning if the vocabulary cannot read the examples of `split`, such as "train"."""
    found = legibility(tokenizer, store)
    if not found.is_poor:
        return []
    if found.unknown > _MOST_UNKNOWN:
        finding = f"{found.unknown:.0%} of its tokens are {tokenizer.special_tokens['unk']}"
    else:
        finding = f"{found.fragments:.0%} of its tokens are single letters or parts of a character"
    remedy = f"Use a multilingual model, such as --init_checkpoint={SMALL_MULTILINGUAL}"
    if len(tokenizer.tokens) >= 250_000:  # that model's vocabulary, or one as wide
        remedy = "Check the file's --encoding, or use a model that was made for this language"
    return [f"The model's vocabulary cannot read the {split} text: {finding}. {remedy}."]


def _step(count: int) -> int:
    return max(1, -(-count // _SAMPLE))


def _is_fragment(text: str) -> bool:
    text = text.removeprefix("##")
    if _BYTE.search(text):
        return True
    # A wide character, as of Chinese, is a word or a syllable. Korean's are split into letters by uncased models.
    is_letter = len(text) == 1 and not text.isascii() and unicodedata.category(text)[0] in "LM"
    return is_letter and (unicodedata.east_asian_width(text) != "W" or "\u1100" <= text <= "\u11ff")
