"""Pretraining examples: segments cut from texts, and whole words hidden in them."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xltune.data.store import Batch
from xltune.data.tokenizers.tokenizer import Tokenizer
from xltune.processors import UserError

MASK_FEATURES = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
_SENTENCE_ENDS = (".", "!", "?", "。", "！", "？", "।", "؟")
_OTHER_TEXTS = 2000  # how far back a wrong second segment may come from


@dataclass(frozen=True)
class Segments:
    first: list[int]
    second: list[int]  # empty if the text has no sentence break to cut at
    unrelated: bool  # whether `second` is from another text


def segments(
    texts: Iterable[list[int]], tokenizer: Tokenizer, max_length: int, seed: int, *, pairs: bool = True
) -> Iterator[Segments]:
    """Cuts each text into pieces that fit, at sentence ends where it can. Every token is used at least once.

    With `pairs`, a piece is split in two at a random sentence end. Half of the time its second part is swapped for
    a stretch of another text, and the true second part opens the next piece.
    """
    rng = np.random.default_rng([seed, 2])
    ends = {index for index, token in enumerate(tokenizer.tokens) if token in _SENTENCE_ENDS}
    earlier: collections.deque[list[int]] = collections.deque(maxlen=_OTHER_TEXTS)
    specials = len((tokenizer.pair if pairs else tokenizer.single).special_ids)
    room = max_length - specials
    if room < 1:
        raise UserError(f"--max_seq_length={max_length} leaves no room for text. Use at least {specials + 1}.")
    for text in texts:
        start = 0
        while start < len(text):
            piece = text[start : start + room]
            breaks = _sentence_starts(piece, ends)
            if start + room < len(text) and len(breaks) > 1:
                piece = piece[: breaks.pop()]
            if not pairs:
                breaks = []
            cut = breaks[rng.integers(len(breaks))] if breaks else len(piece)
            if breaks and earlier and rng.random() < 0.5:
                other = earlier[rng.integers(len(earlier))]
                yield Segments(piece[:cut], _stretch(other, len(piece) - cut, room - cut, ends, rng), True)
                start += cut
            else:
                yield Segments(piece[:cut], piece[cut:], False)
                start += len(piece)
        if text:
            earlier.append(text)


def _sentence_starts(ids: Sequence[int], ends: set[int]) -> list[int]:
    return [place for place in range(1, len(ids)) if ids[place - 1] in ends and ids[place] not in ends]


def _stretch(text: list[int], wanted: int, room: int, ends: set[int], rng: np.random.Generator) -> list[int]:
    """Whole sentences of about `wanted` tokens, so that neither its length nor its edges give it away."""
    edges = [0, *_sentence_starts(text, ends), len(text)]
    early = [(start, stop) for start, stop in itertools.pairwise(edges) if start + wanted <= len(text)]
    starts = [start for start, stop in early if stop - start <= room] or [start for start, _ in early] or [0]
    start = starts[rng.integers(len(starts))]
    stops = [stop for stop in edges if start < stop <= start + room] or [start + room]
    return text[start : min(stops, key=lambda stop: abs(stop - start - wanted))]


class Masker:
    """Hides whole words, but no prompt. Of the chosen tokens 80% become [MASK], 10% a random token, and 10% stay."""

    def __init__(self, tokenizer: Tokenizer, *, probability: float, most: int, seed: int) -> None:
        if (mask_id := tokenizer.id_of("mask")) is None:
            raise UserError("The vocabulary has no [MASK] token, which --do_pretrain needs. Add one to it.")
        self._mask_id, self._is_text = mask_id, tokenizer.is_text
        self._probability, self.most, self._seed = probability, most, seed
        self._continues = np.array(tokenizer.continues_word())

    def budget(self, lengths: np.ndarray) -> np.ndarray:
        """The most tokens to hide in examples of these lengths."""
        return np.clip(np.round(lengths * self._probability), 1, self.most).astype(np.int32)

    def mask(self, batch: Batch, rows: np.ndarray, passes: np.ndarray) -> None:
        """Masks a batch in place, after undoing any masks it has. The choice depends on the row and the pass alone."""
        ids = batch["input_ids"]
        if "masked_lm_ids" in batch:
            masked, slot = np.nonzero(batch["masked_lm_weights"])
            ids[masked, batch["masked_lm_positions"][masked, slot]] = batch["masked_lm_ids"][masked, slot]
        positions, targets = (np.zeros((len(ids), self.most), np.int32) for _ in range(2))
        weights = np.zeros((len(ids), self.most), np.float32)
        for row, (length, budget) in enumerate(zip(batch["lengths"], self.budget(batch["lengths"]), strict=True)):
            rng = np.random.default_rng([self._seed, 3, int(passes[row]), int(rows[row])])
            chosen = self._choose(ids[row, :length], int(budget), rng)
            count, luck = len(chosen), rng.random(len(chosen))
            positions[row, :count], targets[row, :count], weights[row, :count] = chosen, ids[row, chosen], 1
            others = np.where(luck < 0.9, rng.integers(len(self._continues), size=count), ids[row, chosen])
            ids[row, chosen] = np.where(luck < 0.8, self._mask_id, others)
        batch.update(zip(MASK_FEATURES, (positions, targets, weights), strict=True))

    def _choose(self, ids: np.ndarray, budget: int, rng: np.random.Generator) -> np.ndarray:
        special = ~self._is_text(ids)
        opens = ~self._continues[ids] | np.roll(special, 1)
        edges = [*np.flatnonzero(opens).tolist(), len(ids)]
        words = [range(start, end) for start, end in itertools.pairwise(edges) if not special[start]]
        chosen: list[int] = []
        for number in rng.permutation(len(words)).tolist():
            if len(chosen) + len(words[number]) <= budget:
                chosen += words[number]
            if len(chosen) == budget:
                break
        return np.array(sorted(chosen), np.int32)
