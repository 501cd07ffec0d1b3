"""`--do_label`: the teacher's logits for unlabelled text or records."""

import itertools
import logging
import posixpath
import re
from collections.abc import Iterator
from functools import partial

from data import records
from data.batching import in_input_order
from data.cache import content_fingerprint, encode, in_chunks
from data.store import Batch, Store
from data.token_records import TOKEN_FEATURES
from modeling.checkpoints import Weights
from processors import Example, UserError, files
from xltune.evaluation import metrics
from xltune.model.text_model import Backbone, TextModel
from xltune.results.predictions import answers
from xltune.results.shards import Shard, index_folder, shard_names, write_shards
from xltune.session import Session
from xltune.stages.dump import teacher_fingerprint
from xltune.stages.evaluate import check_finite

log = logging.getLogger("xltune")
TEXTS_PER_SHARD = 10_000  # what a killed job loses at most, and the unit that workers share out
_CHUNK = 4096  # rows that are sorted by length together
_ADDED = ("logit", "predicted_label", "predicted_label_ids", "embedding")

Chunk = tuple[list[bytes], Batch]  # records, and their tokens


def check(session: Session) -> None:
    """Texts are read through once. Of records, which may be vast, the start of each shard is."""
    if patterns := session.settings.distillation.label_records:
        if session.settings.data.unlabeled_file is not None and not session.settings.stages.do_pretrain:
            raise UserError("--do_label takes only one of --label_records and --unlabeled_file. Run it once for each.")
        paths = files.expand(patterns, "--label_records")
        shard_names(paths, session.settings.labeled_dir)
        present: set[str] = set()
        for path in paths:
            for chunk in itertools.islice(records.read_chunks(path, (*TOKEN_FEATURES, *_ADDED)), 1):
                session.backbone.schema.tokens(chunk)
                present |= set(chunk.features)
        if not session.settings.distillation.label_embeddings:
            present.discard("embedding")
        if replaced := [name for name in _ADDED if name in present]:
            log.warning("The records already have %s, which the labelled copies replace.", ", ".join(replaced))
    elif not sum(1 for _ in session.inputs.stream("unlabeled")()):
        raise UserError(f"There are no texts to label in {session.inputs.name('unlabeled')}.")


def label(session: Session, weights: Weights) -> None:
    settings, model, workers = session.settings, session.model, session.workers
    flags, folder, threshold = settings.distillation, settings.labeled_dir, settings.prediction.predict_threshold
    keys = ("logits", "pooled") if flags.label_embeddings else ("logits",)

    def convert(chunk: Chunk) -> Iterator[bytes]:
        serialized, tokens = chunk
        batches = session.sorted_batches(Store([tokens], "the data to label"), "predict_batch_size")
        results = session.engine.predict(model.network, weights, batches.batches(session.engine.local_replicas))
        outputs = in_input_order(results, len(serialized), keys)
        check_finite(logits := outputs["logits"], weights)
        added = {
            "logit": logits,
            "predicted_label": answers(model.task, logits, threshold),
            "predicted_label_ids": metrics.decide(model.task.kind, logits, threshold),
        }
        if flags.label_embeddings:
            added["embedding"] = outputs["pooled"]
        return records.serialize(added, serialized)

    with workers.chief_first():
        if workers.is_chief:
            files.remove_unfinished(index_folder(folder))
    stem = _stem(session.inputs.path("unlabeled"))
    if flags.label_records:
        shards = _record_shards(flags.label_records, folder, model.backbone)
    else:
        shards = _text_shards(session.inputs.stream("unlabeled")(), model, stem)
    made_by = {
        "teacher": teacher_fingerprint(model, weights),
        "embeddings": flags.label_embeddings,
        "threshold": threshold,
    }
    names = write_shards(shards, folder, convert, made_by=made_by, share=workers.share)
    workers.wait()
    if workers.is_chief and not flags.label_records:
        for name in set(files.names_in(folder)) - set(names):  # the tail of a text file that has become shorter
            if re.fullmatch(re.escape(stem) + r"-\d{5}\.tfrecord", name):
                files.remove(posixpath.join(folder, name))
    workers.wait()
    session.written["Labelled shards"] = folder


def _stem(path: str | None) -> str:
    """Shards are named for their file, so that several files can be labelled into one folder."""
    name = posixpath.basename((path or "").rstrip("/")).removesuffix(".gz")
    return re.sub(r"[^\w.-]", "_", posixpath.splitext(name)[0]).lstrip(".") or "unlabeled"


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
