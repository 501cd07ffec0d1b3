"""Records of token ids, ours or the user's, checked against the model that is to read them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from xltune.data.features import RecordLayout
from xltune.data.records import Chunk, read_chunks
from xltune.data.store import Batch
from xltune.processors import Task, UserError

TOKEN_FEATURES = ("input_ids", "input_mask", "segment_ids", "is_real_example")


@dataclass(frozen=True, kw_only=True)
class TokenSchema:
    layout: RecordLayout
    vocab_size: int
    segments: int
    max_length: int
    length_flag: str = "--max_seq_length"  # what sets it, for messages

    def tokens(self, chunk: Chunk) -> Batch:
        """The tokens of padded or unpadded records. A filler record, which has none, gets one."""
        layout, ids = self.layout, chunk.numbers("input_ids", whole=True)
        mask = chunk.numbers("input_mask")
        segments = chunk.numbers("segment_ids", whole=True) if "segment_ids" in chunk.features else None
        if mask.values.dtype.kind != np.dtype(layout.mask_dtype).kind:
            raise UserError(
                f"{chunk.path} seems to be for the other model family: its input_mask is {mask.values.dtype}. "
                "BERT's is int64 with 1 for a token, XLNet's float with 1 for padding. Write records for this model."
            )
        for name, feature in (("input_mask", mask), ("segment_ids", segments)):
            if feature:
                chunk.refuse(feature.counts != ids.counts, f"{name} and input_ids differ in length.")
        width = max(1, int(ids.counts.max()))
        dense_ids, dense_mask = ids.dense(width), mask.dense(width, 1 - layout.mask_of_real)
        dense_segments = segments.dense(width) if segments else np.zeros_like(dense_ids)
        chunk.refuse(((dense_mask != 0) & (dense_mask != 1)).any(1), "its input_mask has values other than 0 and 1.")
        real = dense_mask == layout.mask_of_real
        for what, values, limit in (("token", dense_ids, self.vocab_size), ("segment", dense_segments, self.segments)):
            wrong = real & ((values < 0) | (values >= limit))
            chunk.refuse(
                wrong.any(1),
                f"{what} id {{}} is not in the model's range, 0 to {limit - 1}. Use the records' own model.",
                values[np.arange(len(values)), wrong.argmax(1)],
            )
        input_ids, segment_ids, lengths = layout.from_record(dense_ids, dense_mask, dense_segments)
        chunk.refuse((lengths == 0) & is_real(chunk), "its input_mask marks every position as padding.")
        too_long = f"it has {{}} tokens, more than {self.length_flag} ({self.max_length}). Raise that flag."
        chunk.refuse(lengths > self.max_length, too_long, lengths)
        return {"input_ids": input_ids, "segment_ids": segment_ids, "lengths": np.maximum(lengths, 1)}


def is_real(chunk: Chunk) -> np.ndarray:
    return _optional_number(chunk, "is_real_example") != 0


def read_labelled(paths: Sequence[str], schema: TokenSchema, task: Task) -> Iterator[Batch]:
    """Tokens, `label_ids` and `weight` of every record but the fillers."""
    for path in paths:
        for chunk in read_chunks(path, (*TOKEN_FEATURES, "label_ids", "weight")):
            batch = schema.tokens(chunk) | {"label_ids": labels_of(chunk, task), "weight": weights_of(chunk)}
            real = is_real(chunk)
            yield {name: values[real] for name, values in batch.items()}


def labels_of(chunk: Chunk, task: Task) -> np.ndarray:
    feature = chunk.numbers("label_ids")
    shape, limit = task.rules.target_form(len(task.labels))
    width = math.prod(shape)
    chunk.refuse(feature.counts != width, f"label_ids has {{}} values, not {width}.", feature.counts)
    values = feature.dense(width)
    if limit is None:
        chunk.refuse(~np.isfinite(values[:, 0]), "its label is {}.", values[:, 0])
        return values.reshape(-1, *shape).astype(np.float32)
    wrong = ~np.isin(values, np.arange(limit)).all(1)
    chunk.refuse(wrong, f"its label_ids {{}} are not whole numbers from 0 to {limit - 1}. Check --labels.", values)
    return values.reshape(-1, *shape).astype(np.int32)


def describe_records(paths: Sequence[str], labels: Sequence[str] | None, is_regression: bool | None) -> Task:
    """The task that ready records imply: float labels are scores, and several whole numbers a record are 0/1 flags."""
    highest, width, floats, pairs = 0, 0, False, False
    for path in paths:
        for chunk in read_chunks(path, ("label_ids", "segment_ids")):
            feature = chunk.numbers("label_ids")
            if np.isfinite(feature.values).all():
                highest = max(highest, int(feature.values.max(initial=0)))
            width, floats = max(width, int(feature.counts.max())), floats or feature.values.dtype.kind == "f"
            pairs = pairs or (
                "segment_ids" in chunk.features and bool((chunk.features["segment_ids"].values == 1).any())
            )
    if not width:
        raise UserError(f"There are no labelled records in {', '.join(paths)}.")
    if is_regression or (is_regression is None and floats and width == 1 and not labels):
        return Task(name="custom", kind="regression", labels=(), metric="eval_pearsonr", pairs=pairs)
    if width == 1 and not labels and highest >= 100_000:
        raise UserError(f"{paths[0]} has a label id of {highest}. Number classes from 0, or pass --is_regression.")
    names = tuple(labels or map(str, range(width if width > 1 else max(2, highest + 1))))
    if width > 1:
        return Task(name="custom", kind="multilabel", labels=names, metric="eval_micro_f1", pairs=pairs)
    return Task(name="custom", kind="classification", labels=names, metric="eval_accuracy", pairs=pairs)


def padded_length(path: str) -> int | None:
    """The length that a file's records are padded to, judged by the first of them."""
    chunk = next(read_chunks(path, ("input_ids",)), None)
    counts = set(chunk.require("input_ids").counts.tolist()) if chunk else set()
    return counts.pop() if len(counts) == 1 else None


def weights_of(chunk: Chunk) -> np.ndarray:
    weights = _optional_number(chunk, "weight").astype(np.float32)
    chunk.refuse(~np.isfinite(weights) | (weights < 0), "its weight is {}. Weights are numbers from 0 up.", weights)
    return weights


def _optional_number(chunk: Chunk, name: str) -> np.ndarray:
    """Each record's one value of a feature, and 1 where it has none."""
    if name not in chunk.features:
        return np.ones(len(chunk))
    feature = chunk.numbers(name)
    chunk.refuse(feature.counts > 1, f"{name} has {{}} values, not 1.", feature.counts)
    return feature.dense(1, 1)[:, 0]
