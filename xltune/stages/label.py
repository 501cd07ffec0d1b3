"""`--do_label`: the teacher's logits for unlabelled text or records."""

import itertools
import logging
import os
import re
from collections.abc import Iterator
from functools import partial

from data import records
from data.batching import in_chunks
from data.cache import content_fingerprint, encode
from data.records.tokens import TOKEN_FEATURES
from data.store import Batch, Store
from processors import Example, UserError, files
from xltune.evaluation.scorer import Scorer
from xltune.inputs.texts import Texts
from xltune.model.text_model import Backbone, TextModel
from xltune.model.trained import Trained
from xltune.results.shards import Shard, index_folder, shard_names, write_shards
from xltune.settings.groups import DistillationFlags

log = logging.getLogger("xltune")
TEXTS_PER_SHARD = 10_000  # what a killed job loses at most, and the unit that workers share out
_CHUNK = 4096  # rows that are sorted by length together
_ADDED = ("logit", "predicted_label", "predicted_label_ids", "embedding")

Chunk = tuple[list[bytes], Batch]  # records, and their tokens


def check_unlabelled(flags: DistillationFlags, backbone: Backbone, texts: Texts, folder: str) -> None:
    """Texts are read through once. Of records, which may be vast, the start of each shard is."""
    if flags.label_records:
        paths = files.expand(flags.label_records, "--label_records")
        shard_names(paths, folder)
        present: set[str] = set()
        for path in paths:
            for chunk in itertools.islice(records.read_chunks(path, (*TOKEN_FEATURES, *_ADDED)), 1):
                backbone.schema.tokens(chunk)
                present |= set(chunk.features)
        if not flags.label_embeddings:
            present.discard("embedding")
        if replaced := [name for name in _ADDED if name in present]:
            log.warning("The records already have %s, which the labelled copies replace.", ", ".join(replaced))
    elif not sum(1 for _ in texts.stream("unlabeled")()):
        raise UserError(f"There are no texts to label in {texts.name('unlabeled')}.")


def label(trained: Trained, texts: Texts, flags: DistillationFlags, scorer: Scorer, folder: str) -> None:
    model, workers = trained.model, scorer.workers
    keys = ("logits", "pooled") if flags.label_embeddings else ("logits",)

    def convert(chunk: Chunk) -> Iterator[bytes]:
        serialized, tokens = chunk
        outputs = scorer.outputs_on_this_worker(trained, Store([tokens], "the data to label"), keys)
        logits = outputs["logits"]
        added = {
            "logit": logits,
            "predicted_label": trained.answers(logits),
            "predicted_label_ids": trained.decide(logits),
        }
        if flags.label_embeddings:
            added["embedding"] = outputs["pooled"]
        return records.serialize(added, serialized)

    with workers.chief_first():
        if workers.is_chief:
            files.remove_unfinished(index_folder(folder))
    stem = _stem(texts.path("unlabeled"))
    if flags.label_records:
        shards = _record_shards(flags.label_records, folder, model.backbone)
    else:
        shards = _text_shards(texts.stream("unlabeled")(), model, stem)
    made_by = {"teacher": trained.fingerprint, "embeddings": flags.label_embeddings, "threshold": trained.threshold}
    names = write_shards(shards, folder, convert, made_by=made_by, share=workers.share)
    workers.wait()
    if workers.is_chief and not flags.label_records:
        for name in set(files.names_in(folder)) - set(names):  # the tail of a text file that has become shorter
            if re.fullmatch(re.escape(stem) + r"-\d{5}\.tfrecord", name):
                files.remove(files.join(folder, name))
    workers.wait()


def _stem(path: str | None) -> str:
    """Shards are named for their file, so that several files can be labelled into one folder."""
    name = files.name_of((path or "").rstrip("/")).removesuffix(".gz")
    return re.sub(r"[^\w.-]", "_", os.path.splitext(name)[0]).lstrip(".") or "unlabeled"


def _record_shards(patterns: str, folder: str, backbone: Backbone) -> Iterator[Shard]:
    def chunks(path: str) -> Iterator[Chunk]:
        for chunk in records.read_chunks(path, TOKEN_FEATURES, _CHUNK):
            yield list(chunk.serialized), backbone.schema.tokens(chunk)

    paths = files.expand(patterns, "--label_records")
    for path, name in zip(paths, shard_names(paths, folder), strict=True):
        yield Shard(name, partial(chunks, path), partial(files.checksum, path))


def _text_shards(texts: Iterator[Example], model: TextModel, stem: str) -> Iterator[Shard]:
    featurizer = model.backbone.featurizer

    def chunks(examples: list[Example], first: int) -> Iterator[Chunk]:
        for part in in_chunks(examples, _CHUNK):
            tokens, _ = encode(part, featurizer)
            columns = {
                "id": [e.id for e in part],
                "text": [e.text_a for e in part],
                "example_index": range(first, first + len(part)),
            }
            if model.task.pairs:
                columns["text_b"] = [example.text_b or "" for example in part]
            yield list(records.serialize(featurizer.layout.to_record(**tokens) | columns)), tokens
            first += len(part)

    def fingerprint(examples: list[Example]) -> str:
        return files.fingerprint(content_fingerprint(examples), [example.id for example in examples])

    for number, examples in enumerate(in_chunks(texts, TEXTS_PER_SHARD)):
        name = f"{stem}-{number:05d}.tfrecord"
        yield Shard(name, partial(chunks, examples, number * TEXTS_PER_SHARD), partial(fingerprint, examples))
