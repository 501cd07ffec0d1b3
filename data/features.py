"""Texts to the arrays that the models take, and those to and from each family's padded records.

Shapes: N examples, L = the featurizer's record_length.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from xltune.data.tokenizers.tokenizer import Tokenizer
from xltune.predictor.reading import Reader
from xltune.processors import UserError

Truncation = Literal["head", "tail", "head_tail", "window"]

# Texts tokenised at a time: enough to keep the cores busy, few enough that their id lists stay small.
_BLOCK = 1024


@dataclass(frozen=True)
class Encoded:
    """Examples in the form that all models take: real tokens first, zeros after."""

    input_ids: np.ndarray  # int32 [N, L]
    segment_ids: np.ndarray  # int32 [N, L]
    lengths: np.ndarray  # int32 [N]
    full_lengths: np.ndarray  # int32 [N], with special tokens, before truncation


@dataclass(frozen=True, kw_only=True)
class RecordLayout:
    """How a family pads its records."""

    padding_side: Literal["left", "right"]
    padding_segment_id: int
    mask_dtype: type[np.number]
    mask_of_real: Literal[0, 1]

    def to_record(self, input_ids: np.ndarray, segment_ids: np.ndarray, lengths: np.ndarray) -> dict[str, np.ndarray]:
        """The family's padded [N, L] features. A length of 0 gives the originals' filler record."""
        width = input_ids.shape[1]
        tokens = np.arange(width) < lengths[:, None]  # [N, L]
        real = tokens[:, ::-1] if self.padding_side == "left" else tokens
        segments = _move(segment_ids, tokens, real, np.int64)
        segments[~real & (lengths[:, None] > 0)] = self.padding_segment_id
        return {
            "input_ids": _move(input_ids, tokens, real, np.int64),
            "input_mask": (real == self.mask_of_real).astype(self.mask_dtype),
            "segment_ids": segments,
        }

    def from_record(
        self, input_ids: np.ndarray, input_mask: np.ndarray, segment_ids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inverse of `to_record`: input ids, segment ids and lengths. The mask alone says what is real."""
        real = input_mask == self.mask_of_real  # [N, L]
        lengths = real.sum(axis=1, dtype=np.int32)
        tokens = np.arange(real.shape[1]) < lengths[:, None]
        return _move(input_ids, real, tokens, np.int32), _move(segment_ids, real, tokens, np.int32), lengths


BERT_LAYOUT = RecordLayout(padding_side="right", padding_segment_id=0, mask_dtype=np.int64, mask_of_real=1)
XLNET_LAYOUT = RecordLayout(padding_side="left", padding_segment_id=4, mask_dtype=np.float32, mask_of_real=0)


@dataclass(frozen=True)
class Featurizer:
    """A model's way to read texts, into padded arrays."""

    tokenizer: Tokenizer
    layout: RecordLayout
    max_seq_length: int
    truncation: Truncation = "head"
    record_length: int = 0  # the tokens that are kept, if that is more than max_seq_length

    def __post_init__(self) -> None:
        if self.truncation not in get_args(Truncation):
            raise UserError(f"--truncation={self.truncation} is unknown. Use {', '.join(get_args(Truncation))}.")
        object.__setattr__(self, "record_length", max(self.record_length, self.max_seq_length))
        least = len(self.tokenizer.pair.special_ids) + (2 if self.truncation == "window" else 0)
        if self.max_seq_length < least:
            raise UserError(f"--max_seq_length={self.max_seq_length} leaves no room for text. Use at least {least}.")

    @property
    def reader(self) -> Reader:
        single, pair = self.tokenizer.single.parts, self.tokenizer.pair.parts
        return Reader(
            encode=self.tokenizer.encode,
            single=single,
            pair=pair,
            length=self.record_length,
            truncation=self.truncation,
        )

    def encode(self, texts_a: Sequence[str], texts_b: Sequence[str | None]) -> Encoded:
        """An example whose second text is None, or has no tokens, is a single text."""
        count = len(texts_a)
        if len(texts_b) != count:
            raise ValueError(f"{count} first texts, but {len(texts_b)} second texts")
        input_ids, segment_ids = (np.zeros((count, self.record_length), np.int32) for _ in range(2))
        lengths, full_lengths = (np.zeros(count, np.int32) for _ in range(2))
        for start in range(0, count, _BLOCK):
            block = slice(start, start + _BLOCK)
            rows = self.reader.read(texts_a[block], texts_b[block])
            real = np.arange(self.record_length) < rows.lengths[:, None]
            input_ids[block][real], segment_ids[block][real] = rows.input_ids, rows.segment_ids
            lengths[block], full_lengths[block] = rows.lengths, rows.full_lengths
        return Encoded(input_ids, segment_ids, lengths, full_lengths)


def _move(values: np.ndarray, source: np.ndarray, target: np.ndarray, dtype: type[np.number]) -> np.ndarray:
    """Moves values from the `source` positions to the `target` ones, of which each row has equally many."""
    moved = np.zeros(values.shape, dtype)
    moved[target] = values[source]
    return moved
