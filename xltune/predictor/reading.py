"""From a user's texts to the tokens that a model reads. Training, every way of predicting and the graphs share it."""

import itertools
import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .long_texts import encoding_ends

Parts = Sequence[str]  # a text, or the two of a pair
Layout = Sequence[Sequence[Any]]  # an example's parts in order, each with its segment: a token's id, or text "A" or "B"
Batch = dict[str, np.ndarray]
_MOST_SPLIT = 8  # parts of a batch, to give every core one. Each part costs a pass over all the weights


class Item(list[str]):
    """A text, or the two of a pair, with the values of the row's feature columns."""

    def __init__(self, parts: Iterable[str], values: Sequence[Any] = ()) -> None:
        super().__init__(parts)
        self.values = tuple(values)

    @property
    def is_empty(self) -> bool:
        """A row without a text can still be answered from its columns."""
        return is_blank(self) and all(value is None for value in self.values)


def tidied(text: str) -> str:
    """A text as a table's cell gives it, so that a model reads the same tokens from a file and from Python."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode().strip())


def joined(cells: Iterable[str]) -> str:
    """The one text of several columns, such as a subject and a body."""
    return "\n".join(filter(None, cells))


def is_blank(parts: Iterable[str | None]) -> bool:
    return not any(part and not part.isspace() for part in parts)


def shares(size_a: Any, size_b: Any, room: Any, arrays: Any = np) -> tuple[Any, Any]:
    """The tokens that each text of a pair keeps of `room`. `arrays` is NumPy or TensorFlow.

    The original scripts get there by taking one token at a time from the longer text, and from the second on a tie.
    """
    share_a = arrays.minimum(size_a, arrays.maximum(room - size_b, (room + 1) // 2))
    return share_a, arrays.minimum(size_b, room - share_a)


def kept_from_end(share: Any, truncation: str) -> Any:
    """How many of the tokens that a text keeps are its last ones. The others are its first.

    `head_tail` keeps 128 + 382 of 510, as in Sun et al. 2019, "How to Fine-Tune BERT for Text Classification?".
    """
    return {"tail": share, "head_tail": share - (share + 3) // 4}.get(truncation, 0 * share)


@dataclass(frozen=True)
class Rows:
    """The tokens of some examples, end to end."""

    input_ids: np.ndarray
    segment_ids: np.ndarray
    lengths: np.ndarray
    full_lengths: np.ndarray  # before truncation

    def batches(self, tokens: int) -> Iterator[tuple[np.ndarray, Batch]]:
        """Batches of about so many tokens, longest first, each with the places of its examples.

        An encoder does no work on padding, so only real tokens count. A student does, so it is limited too.
        """
        order, starts = np.argsort(-self.lengths, kind="stable"), np.cumsum(self.lengths) - self.lengths
        while len(order):
            width = int(self.lengths[order[0]])
            most = max(1, 2 * tokens // width)
            needed = 1 + int(np.searchsorted(np.cumsum(self.lengths[order[:most]]), tokens))
            members, order = np.split(order, [min(needed, most)])
            lengths = self.lengths[members]
            places = starts[members, None] + np.minimum(np.arange(width), lengths[:, None] - 1)
            batch = {"input_ids": self.input_ids[places], "segment_ids": self.segment_ids[places], "lengths": lengths}
            yield members, batch

    def outputs(self, run: Callable[[Batch], Batch], tokens: int, callers: int = 1) -> Batch:
        """What `run` gives for such batches, in the order of the examples. So many `callers` run one each at a time."""
        share = max(math.ceil(self.lengths.sum() / callers), tokens // _MOST_SPLIT)
        places, batches = zip(*self.batches(min(tokens, share)), strict=True)
        with ThreadPoolExecutor(callers) as pool:
            outputs = list((pool.map if callers > 1 and batches[1:] else map)(run, batches))
        order = np.argsort(np.concatenate(places))
        return {name: np.concatenate([one[name] for one in outputs])[order] for name in outputs[0]}


@dataclass(frozen=True, kw_only=True)
class Reader:
    """Tokenises, truncates and adds the special tokens. A model with windows cuts those itself, from this length."""

    encode: Callable[[Sequence[str]], list[list[int]]]  # without special tokens
    single: Layout
    pair: Layout
    length: int
    truncation: str

    def skimming(self) -> "Reader":
        """Gives the same tokens, but skips what lies beyond them. Its `full_lengths` show only which texts were cut."""
        from_end = kept_from_end(self.length, self.truncation)
        ends = encoding_ends(self.encode, self.length + 1, first=from_end < self.length, last=from_end > 0)
        return replace(self, encode=ends)

    def read(self, firsts: Sequence[str], seconds: Sequence[str | None]) -> Rows:
        """An example whose second text is None, or has no tokens, is a single text."""
        of_b = self.encode([text or "" for text in seconds]) if any(seconds) else [[]] * len(seconds)
        texts = {"A": self.encode(firsts), "B": of_b}
        sizes = {name: np.fromiter(map(len, rows), np.int64, len(rows)) for name, rows in texts.items()}
        is_pair = sizes["B"] > 0
        specials = np.where(is_pair, len(self.pair) - 2, len(self.single) - 1)
        kept = dict(zip("AB", shares(sizes["A"], sizes["B"], self.length - specials), strict=True))
        lengths = specials + kept["A"] + kept["B"]
        input_ids, segment_ids = np.zeros((2, lengths.sum()), np.int64)

        for layout, rows in ((self.single, np.flatnonzero(~is_pair)), (self.pair, np.flatnonzero(is_pair))):
            starts = (np.cumsum(lengths) - lengths)[rows]
            for part, segment in layout:
                if part in texts:
                    counts = kept[part][rows]
                    ids = self._cut([texts[part][row] for row in rows.tolist()], counts.tolist())
                else:
                    counts, ids = np.ones(len(rows), np.int64), part
                places = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
                input_ids[places], segment_ids[places] = ids, segment
                starts = starts + counts
        return Rows(input_ids, segment_ids, lengths, specials + sizes["A"] + sizes["B"])

    def _cut(self, texts: list[list[int]], counts: list[int]) -> np.ndarray:
        """The tokens that each text keeps, end to end."""

        def cut(ids: list[int], count: int) -> list[int]:
            if len(ids) == count:
                return ids
            from_end = kept_from_end(count, self.truncation)
            return ids[: count - from_end] + ids[len(ids) - from_end :]

        return np.fromiter(itertools.chain.from_iterable(map(cut, texts, counts)), np.int64)
