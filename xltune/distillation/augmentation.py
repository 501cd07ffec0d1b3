"""New rows from known ones, for the teacher to label. They need not be good sentences, only near the real ones."""

from collections.abc import Iterator

import numpy as np

from xltune.data.store import Batch, Store
from xltune.data.tokenizers.tokenizer import Tokenizer
from xltune.linear.solver import unit_rows

_SWAPPED, _SPLICED = 0.25, 0.5  # the shares of the tokens, and of the rows
_NEIGHBOURS = 10
_CHUNK = 1024
_TOKENS = ("input_ids", "segment_ids", "lengths")


def variations(
    store: Store, count: int, tokenizer: Tokenizer, table: np.ndarray, *, pairs: bool, seed: int
) -> Iterator[Batch]:
    """That many rows. Some tokens give way to ones with a similar embedding, and some texts end as another does."""
    rng, special = np.random.default_rng([seed, 6]), np.array(tokenizer.pair.special_ids)
    words = np.setdiff1d(store.used_ids, special)
    neighbours = _nearest(table, words, tokenizer)
    order = np.resize(rng.permutation(len(store)), count)
    for rows in np.array_split(order, -(-count // _CHUNK)):
        others = rng.integers(len(store), size=len(rows))
        width = int(store.lengths[np.concatenate([rows, others])].max())
        batch, endings = store.rows(rows, width), store.rows(others, width)
        for row in np.flatnonzero(rng.random(len(rows)) < (0 if pairs else _SPLICED)).tolist():
            _splice(batch, endings, row, rng.uniform(0.25, 0.75), special)
        ids = batch["input_ids"]
        is_word = (np.arange(width) < batch["lengths"][:, None]) & np.isin(ids, words)
        swapped = is_word & (rng.random(ids.shape) < _SWAPPED)
        picks = rng.integers(neighbours.shape[1], size=swapped.sum())
        ids[swapped] = neighbours[np.searchsorted(words, ids[swapped]), picks]
        yield {name: batch[name] for name in _TOKENS}


def _splice(batch: Batch, endings: Batch, row: int, share: float, special: np.ndarray) -> None:
    """Both texts are cut after the same share of their words, so the new one is no longer than the longer."""
    places = [
        np.flatnonzero(~np.isin(one["input_ids"][row, : one["lengths"][row]], special)) for one in (batch, endings)
    ]
    if not all(map(len, places)):
        return
    head, tail = (int(found[int(share * len(found))]) for found in places)
    length = head + endings["lengths"][row] - tail
    if length > batch["input_ids"].shape[1]:  # a text with a special token in its middle
        return
    for name in ("input_ids", "segment_ids"):
        batch[name][row, head:] = 0
        batch[name][row, head:length] = endings[name][row, tail : endings["lengths"][row]]
    batch["lengths"][row] = length


def _nearest(table: np.ndarray, words: np.ndarray, tokenizer: Tokenizer) -> np.ndarray:
    """[words, neighbours]. A word's start is swapped only for another start, and a later piece for a later piece."""
    size = len(tokenizer.tokens)
    unit, continues = unit_rows(table[:size] - table[:size].mean(0)), np.array(tokenizer.continues_word())
    is_special = np.isin(tokenizer.tokens, list(tokenizer.special_tokens.values()))
    count, found = min(_NEIGHBOURS, size - 1), []
    for part in np.array_split(words, 1 + len(words) * size // 20_000_000):
        likeness = unit[part] @ unit.T
        likeness[(continues[part, None] != continues) | is_special] = -3
        likeness[np.arange(len(part)), part] = -2
        best = np.sort(np.argpartition(-likeness, count - 1, 1)[:, :count], 1)
        found.append(np.where(np.take_along_axis(likeness, best, 1) > -2, best, part[:, None]))
    return np.concatenate(found)
