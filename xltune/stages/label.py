"""`--do_label`: the teacher's logits for unlabelled text or records."""

import dataclasses
import itertools
import logging
import math
import os
import re
from collections.abc import Iterator
from functools import cache, partial

from xltune.data import records
from xltune.data.batching import in_chunks
from xltune.data.cache import content_fingerprint, encode
from xltune.data.records.tokens import TOKEN_FEATURES
from xltune.data.store import Batch, Store
from xltune.distillation.shards import Shard, check_shard, is_from_other_input, shard_names, write_shards
from xltune.model.text_model import Backbone, TextModel
from xltune.model.trained import Trained
from xltune.predictor.decision import Rule
from xltune.processors import Example, UserError, files
from xltune.runs.texts import Texts
from xltune.stages import Call

log = logging.getLogger("xltune")
TEXTS_PER_SHARD = 10_000  # what a killed job loses at most, and the unit that workers share out
_CHUNK = 4096  # rows that are sorted by length together
_ADDED = ("logit", "predicted_label", "predicted_label_ids", "embedding")

Chunk = tuple[list[bytes], Batch]  # records, and their tokens


def check_label(call: Call) -> None:
    """Texts are read through once. Of records, which may be vast, the start of each shard is."""
    if not (call.settings.stages.do_label and call.model):
        return
    flags, backbone, texts, folder = (
        call.settings.distillation,
        call.model.backbone,
        call.texts,
        call.settings.labeled_dir,
    )
    if flags.label_records:
        paths = files.expand(flags.label_records, "--label_records")
        names = _record_names(paths, folder)
        present: set[str] = set()
        for path in paths:
            for chunk in itertools.islice(records.read_chunks(path, (*TOKEN_FEATURES, *_ADDED)), 1):
                backbone.schema.tokens(chunk)
                present |= set(chunk.features)
        if not flags.label_embeddings:
            present.discard("embedding")
        if replaced := [name for name in _ADDED if name in present]:
            log.warning("The records already have %s, which the labelled copies replace.", ", ".join(replaced))
    else:
        if not (count := sum(1 for _ in texts.stream("unlabeled")())):
            raise UserError(f"There are no texts to label in {texts.name('unlabeled')}.")
        stem = _stem(texts, folder)
        new = (_text_name(stem, number) for number in range(math.ceil(count / TEXTS_PER_SHARD)))
        names = sorted({*new, *_shards_of(stem, folder)})
    for name in names:
        check_shard(folder, name)


def label(call: Call, trained: Trained | None) -> None:
    if not (call.settings.stages.do_label and trained) or call.summary.is_unfinished:
        return
    # A shard holds guesses for a student to learn from, so the model's cut-offs have no part in it.
    trained = dataclasses.replace(trained, rule=Rule())
    flags, texts, scorer, folder = call.settings.distillation, call.texts, call.scorer, call.settings.labeled_dir
    model, workers = trained.model, scorer.workers
    keys = ("logits", "pooled") if flags.label_embeddings else ("logits",)

    def convert(chunk: Chunk) -> Iterator[bytes]:
        serialized, tokens = chunk
        outputs = scorer.outputs_on_this_worker(trained, Store([tokens], "the data to label"), keys)
        logits = outputs["logits"]
        guesses = trained.guesses(logits)
        added = {
            "logit": logits,
            "predicted_label": model.task.rules.answers(guesses, model.task.labels),
            "predicted_label_ids": guesses,
        }
        if flags.label_embeddings:
            added["embedding"] = outputs["pooled"]
        return records.serialize(added, serialized)

    if flags.label_records:
        shards, earlier = _record_shards(flags.label_records, folder, model.backbone), {}
    else:
        stem = _stem(texts, folder)
        shards, earlier = _text_shards(texts, model, stem), _shards_of(stem, folder)
    workers.wait()  # everyone has chosen the names before anyone writes
    made_by = {
        "teacher": trained.logits_fingerprint,
        "embeddings": flags.label_embeddings,
        "threshold": trained.threshold,
    }
    names = write_shards(shards, folder, convert, made_by=made_by, share=workers.share)
    workers.wait()
    if workers.is_chief:
        for name in set(earlier) - set(names):  # the tail of a text file that has become shorter
            files.remove(files.join(folder, name))
    workers.wait()
    call.summary.wrote("Labelled shards", folder, of_model=False)


def _stem(texts: Texts, folder: str) -> str:
    """Shards are named for their file. If another file's have that name, a number is added: `inbox-2`."""
    name = files.name_of(files.without_end_separator(texts.path("unlabeled") or "")).removesuffix(".gz")
    plain = re.sub(r"[^\w.-]", "_", os.path.splitext(name)[0]).lstrip(".") or "unlabeled"

    @cache
    def fingerprints() -> dict[int, str]:
        return dict(enumerate(map(_fingerprint, in_chunks(texts.stream("unlabeled")(), TEXTS_PER_SHARD))))

    def is_taken(stem: str) -> bool:
        return any(
            is_from_other_input(folder, shard, _source(texts), partial(fingerprint_at, number))
            for shard, number in _shards_of(stem, folder).items()
        )

    def fingerprint_at(number: int) -> str | None:
        return fingerprints().get(number)

    stems = (plain if number == 1 else f"{plain}-{number}" for number in itertools.count(1))
    stem = next(stem for stem in stems if not is_taken(stem))
    if stem != plain and not _shards_of(stem, folder):
        log.warning(
            "%s-*.tfrecord hold other texts, and stay beside the new shards. If a student should not learn from "
            "them, delete them.",
            files.join(folder, plain),
        )
    return stem


def _source(texts: Texts) -> str | None:
    return files.real_path(path) if (path := texts.path("unlabeled")) else None


def _text_name(stem: str, number: int) -> str:
    return f"{stem}-{number:05d}.tfrecord"


def _shards_of(stem: str, folder: str) -> dict[str, int]:
    """The name and number of each one that is there."""
    matches = (re.fullmatch(re.escape(stem) + r"-(\d{5})\.tfrecord", name) for name in files.names_in(folder))
    return {match[0]: int(match[1]) for match in matches if match}


def _record_names(paths: list[str], folder: str) -> list[str]:
    """If another file's shard has an input's name, a number is put in front: `2-part-0`."""
    names = shard_names(paths, folder)
    for place, (path, plain) in enumerate(zip(paths, list(names), strict=True)):
        numbered = (name for number in itertools.count(2) if (name := f"{number}-{plain}") not in names)
        source, checksum = files.real_path(path), partial(files.checksum, path)
        while is_from_other_input(folder, names[place], source, checksum):
            names[place] = next(numbered)
    return names


def _fingerprint(examples: list[Example]) -> str:
    return files.fingerprint(content_fingerprint(examples), [example.id for example in examples])


def _record_shards(patterns: str, folder: str, backbone: Backbone) -> Iterator[Shard]:
    def chunks(path: str) -> Iterator[Chunk]:
        for chunk in records.read_chunks(path, TOKEN_FEATURES, _CHUNK):
            yield list(chunk.serialized), backbone.schema.tokens(chunk)

    paths = files.expand(patterns, "--label_records")
    return (
        Shard(name, partial(chunks, path), partial(files.checksum, path), files.real_path(path))
        for path, name in zip(paths, _record_names(paths, folder), strict=True)
    )


def _text_shards(texts: Texts, model: TextModel, stem: str) -> Iterator[Shard]:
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

    for number, examples in enumerate(in_chunks(texts.stream("unlabeled")(), TEXTS_PER_SHARD)):
        parts = partial(chunks, examples, number * TEXTS_PER_SHARD)
        yield Shard(_text_name(stem, number), parts, partial(_fingerprint, examples), _source(texts))
