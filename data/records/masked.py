"""Records in BERT's pretraining schema: made from texts, read back, and cut down for a batch."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from xltune.data.batching import Finish, Padding, in_chunks
from xltune.data.features import BERT_LAYOUT
from xltune.data.masking import MASK_FEATURES, Masker, segments
from xltune.data.records import CHUNK, Chunk, read_chunks, serialize
from xltune.data.records.tokens import TOKEN_FEATURES, TokenSchema
from xltune.data.store import Batch, Store
from xltune.data.tokenizers.tokenizer import Tokenizer


def make_records(
    texts: Iterable[str], tokenizer: Tokenizer, masker: Masker, *, max_length: int, seed: int, pairs: bool = True
) -> Iterator[bytes]:
    token_lists = (ids for chunk in in_chunks(texts) for ids in tokenizer.encode(chunk))
    done = 0
    for chunk in in_chunks(segments(token_lists, tokenizer, max_length, seed, pairs=pairs)):
        shape = (len(chunk), max_length)
        batch: dict[str, np.ndarray] = {name: np.zeros(shape, np.int32) for name in ("input_ids", "segment_ids")}
        batch["lengths"] = np.zeros(len(chunk), np.int32)
        for row, pair in enumerate(chunk):
            ids, segment_ids = (tokenizer.pair if pair.second else tokenizer.single).fill(pair.first, pair.second)
            batch["input_ids"][row, : len(ids)] = ids
            batch["segment_ids"][row, : len(ids)] = segment_ids
            batch["lengths"][row] = len(ids)
        masker.mask(batch, done + np.arange(len(chunk)), np.zeros(len(chunk), int))
        columns = BERT_LAYOUT.to_record(batch["input_ids"], batch["segment_ids"], batch["lengths"])
        columns |= {name: batch[name] for name in MASK_FEATURES}
        yield from serialize(columns | {"next_sentence_labels": np.array([pair.unrelated for pair in chunk])})
        done += len(chunk)


def survey(paths: Sequence[str]) -> tuple[int, int]:
    """The number of records, and the most masks that one holds."""
    count, most = 0, 1
    for path in paths:
        for chunk in read_chunks(path, ("masked_lm_weights",)):
            count += len(chunk)
            most = max(most, int(np.count_nonzero(chunk.numbers("masked_lm_weights").dense(), 1).max()))
    return count, most


def read_records(paths: Sequence[str], schema: TokenSchema, most_masks: int) -> Iterator[Batch]:
    for path in paths:
        for chunk in read_chunks(path, (*TOKEN_FEATURES, *MASK_FEATURES, "next_sentence_labels")):
            batch = schema.tokens(chunk)
            mask = chunk.require("input_mask").dense()
            chunk.refuse((np.diff(mask) > 0).any(1), "its padding is not all at the end, so its positions are unclear.")
            yield batch | _masks(chunk, batch["lengths"], schema.vocab_size, most_masks) | _order(chunk)


def _masks(chunk: Chunk, lengths: np.ndarray, vocab_size: int, most: int) -> Batch:
    features = [chunk.numbers(name, whole=name != "masked_lm_weights") for name in MASK_FEATURES]
    counts = np.stack([feature.counts for feature in features], 1)
    chunk.refuse(
        counts.min(1) != counts.max(1),
        "masked_lm_positions, masked_lm_ids and masked_lm_weights hold {} values. They must be equally long.",
        counts,
    )
    positions, ids, weights = (feature.dense(max(most, int(counts.max()))) for feature in features)
    used = weights != 0
    chunk.refuse((~np.isfinite(weights) | (weights < 0)).any(1), "masked_lm_weights must be numbers from 0 up.")
    outside = used & ((positions < 0) | (positions >= lengths[:, None]))
    chunk.refuse(outside.any(1), "a masked position lies outside its {} tokens.", lengths)
    unknown = used & ((ids < 0) | (ids >= vocab_size))
    chunk.refuse(unknown.any(1), f"a value of masked_lm_ids is not in the vocabulary of {vocab_size}.")
    chunk.refuse(used.sum(1) > most, f"it has {{}} masks, more than --max_predictions_per_seq ({most}).", used.sum(1))
    order = np.argsort(~used, axis=1, kind="stable")[:, :most]  # the used slots first
    packed = (np.take_along_axis(values * used, order, 1) for values in (positions, ids, weights.astype(np.float32)))
    return dict(zip(MASK_FEATURES, packed, strict=True))


def _order(chunk: Chunk) -> Batch:
    feature = chunk.numbers("next_sentence_labels")
    chunk.refuse(feature.counts != 1, "next_sentence_labels must hold one value.")
    chunk.refuse(~np.isin(feature.values, (0, 1)), "next_sentence_labels is {}, not 0 or 1.", feature.values)
    return {"next_sentence_labels": feature.values.astype(np.int32)}


def finisher(store: Store, padding: Padding, masker: Masker | None) -> Finish:
    """Draws fresh masks, if there is a masker, and drops the mask slots that a batch does not need.

    With buckets the need is that of the bucket's fullest record, so that a bucket stays one static shape.
    """
    needs = {}
    if padding.buckets:
        masks = masker.budget(store.lengths) if masker else _mask_counts(store)
        needs = {bucket: int(masks[store.lengths <= bucket].max(initial=1)) for bucket in padding.buckets}

    def finish(batch: Batch, rows: np.ndarray, passes: np.ndarray) -> None:
        if masker:
            masker.mask(batch, rows, passes)
        need = needs.get(batch["input_ids"].shape[1]) or np.count_nonzero(batch["masked_lm_weights"], 1).max(initial=1)
        batch.update({name: batch[name][:, :need] for name in MASK_FEATURES})

    return finish


def _mask_counts(store: Store) -> np.ndarray:
    parts = np.array_split(np.arange(len(store)), -(-len(store) // CHUNK))
    longest = int(store.lengths.max())
    return np.concatenate([np.count_nonzero(store.rows(rows, longest)["masked_lm_weights"], 1) for rows in parts])
