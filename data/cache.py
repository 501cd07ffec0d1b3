"""The TFRecord cache of a split: the originals' padded records, and a stamp that says what they were made from."""

import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from xltune.data import records
from xltune.data.batching import in_chunks
from xltune.data.features import Featurizer
from xltune.data.records.tokens import TokenSchema, read_labelled
from xltune.data.store import Batch, Store
from xltune.processors import Example, Task, UserError, files

log = logging.getLogger("xltune.data")
FORMAT = 1


@dataclass(frozen=True)
class Split:
    store: Store
    full_lengths: np.ndarray  # before truncation
    examples: Callable[[], Iterator[Example]] | None = None  # ready records have no text

    def ids(self) -> Iterator[str]:
        return (example.id for example in self.examples()) if self.examples else map(str, range(len(self.store)))

    def where(self, is_kept: np.ndarray) -> "Split":
        """Some of its rows, in their order."""
        if is_kept.all():
            return self
        every = self.examples
        examples = (lambda: itertools.compress(every(), is_kept)) if every else None
        return Split(self.store.subset(np.flatnonzero(is_kept), self.store.name), self.full_lengths[is_kept], examples)


def encode(examples: list[Example], featurizer: Featurizer) -> tuple[Batch, np.ndarray]:
    """The examples' tokens, and their lengths before truncation."""
    encoded = featurizer.encode([e.text_a for e in examples], [e.text_b for e in examples])
    tokens = {"input_ids": encoded.input_ids, "segment_ids": encoded.segment_ids, "lengths": encoded.lengths}
    return tokens, encoded.full_lengths


def store_of(examples: Iterable[Example], featurizer: Featurizer) -> Store:
    """The tokens of texts that get no cache file."""
    return Store((encode(chunk, featurizer)[0] for chunk in in_chunks(examples)), "the texts")


def content_fingerprint(examples: Iterable[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(repr((len(example.text_a), example.text_b, example.label, example.weight)).encode())
        digest.update(example.text_a.encode(errors="surrogatepass"))
    return digest.hexdigest()


def featurizer_fingerprint(featurizer: Featurizer) -> str:
    layout = dataclasses.asdict(featurizer.layout) | {"mask_dtype": np.dtype(featurizer.layout.mask_dtype).name}
    first, last = featurizer.tokenizer.single.parts[0], featurizer.tokenizer.single.parts[-1]
    position, (_, segment) = ("last", last) if first[0] == "A" else ("first", first)
    layout |= {"cls_position": position, "cls_segment_id": segment}  # stored stamps include these
    length, longer = featurizer.max_seq_length, featurizer.record_length
    lengths = length if longer == length else (length, longer)
    return files.fingerprint(featurizer.tokenizer.fingerprint, layout, lengths, featurizer.truncation)


def stamp_if_current(path: str, fingerprint: str) -> dict | None:
    stamp = files.read_stamp(path + ".json")
    current = stamp.get("format") == FORMAT and stamp.get("fingerprint") == fingerprint and files.exists(path)
    return stamp if current and stamp.get("sha256") == files.checksum(path) else None


def write_stamp(path: str, fingerprint: str, **facts: object) -> dict:
    stamp = {"format": FORMAT, "fingerprint": fingerprint, "sha256": files.checksum(path), **facts}
    files.write_json(path + ".json", stamp, indent=None)
    return stamp


def cached_split(
    path: str,
    examples: Callable[[], Iterator[Example]],
    *,
    name: str,
    task: Task,
    featurizer: Featurizer,
    schema: TokenSchema,
    passes: int = 1,
    overwrite: bool = False,
    opened: dict[str, tuple[str, Split]],
) -> Split:
    """Reads and checks every example, and tokenises them unless `path` was made from exactly these.

    `opened` holds the call's other splits by fingerprint: IMDB's test set, for one, is both scored and predicted.
    """
    made_from = (content_fingerprint(examples()), featurizer_fingerprint(featurizer), task.kind, task.labels, passes)
    fingerprint = files.fingerprint(*made_from)
    stamp = None if overwrite else stamp_if_current(path, fingerprint)
    for replaced in [key for key, (other_path, _) in opened.items() if other_path == path and key != fingerprint]:
        del opened[replaced]
    if fingerprint in opened:
        twin_path, twin = opened[fingerprint]
        if stamp is None:
            with files.replacing(path) as temporary:
                files.copy(twin_path, temporary)
            write_stamp(path, fingerprint, full_lengths=twin.full_lengths.tolist())
        return dataclasses.replace(twin, examples=examples)
    if stamp is None:
        full_lengths: list[int] = []
        every_pass = (_records(examples(), task, featurizer, [] if n else full_lengths) for n in range(passes))
        records.write_records(path, itertools.chain.from_iterable(every_pass))
        stamp = write_stamp(path, fingerprint, full_lengths=full_lengths)
        log.info("Cached %s examples of %s in %s", f"{len(full_lengths):,}", name, path)
    else:
        log.info("Reusing %s", path)
    lengths = np.array(stamp["full_lengths"], np.int32)
    if not len(lengths):
        raise UserError(f"There are no examples in {name}.")
    split = Split(Store(_first(read_labelled([path], schema, task), len(lengths)), name), lengths, examples)
    opened[fingerprint] = path, split
    return split


def _records(examples: Iterable[Example], task: Task, featurizer: Featurizer, lengths: list[int]) -> Iterator[bytes]:
    done = 0
    for chunk in in_chunks(examples):
        tokens, full_lengths = encode(chunk, featurizer)
        columns = featurizer.layout.to_record(**tokens) | {
            "label_ids": task.rules.targets([example.label for example in chunk], task.labels),
            "is_real_example": np.ones(len(chunk), np.int64),
            "example_index": done + np.arange(len(chunk)),
        }
        if any(example.weight != 1 for example in chunk):
            columns["weight"] = np.array([example.weight for example in chunk], np.float32)
        yield from records.serialize(columns)
        lengths += full_lengths.tolist()
        done += len(chunk)


def _first(chunks: Iterable[Batch], count: int) -> Iterator[Batch]:
    """The first pass: every epoch is shuffled afresh, so the copies that --num_passes asks for add nothing."""
    for chunk in chunks:
        yield {name: values[:count] for name, values in chunk.items()}
        count -= len(chunk["lengths"])
        if count <= 0:
            return
