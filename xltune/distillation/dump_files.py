"""The result folder: per-example logits, the embedding table, and a manifest that is written last."""

import io
import json
import logging
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from xltune.data import records
from xltune.data.batching import in_chunks
from xltune.data.records.tokens import labels_of
from xltune.data.store import Store
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.processors import UserError, files
from xltune.processors.corpus import Stream
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import FORMAT, MANIFEST, check_format
from xltune.runs.saved_steps import fingerprint_of
from xltune.runs.written import writing_together

if TYPE_CHECKING:
    import pandas

log = logging.getLogger("xltune")
TABLE = "embed_table.npy"
SPLIT_FILES = {"train": "train_res.tfrecord", "valid": "valid_res.tfrecord"}
TEXTS = "dumped_texts.jsonl"
DUMP_FILES = [*SPLIT_FILES.values(), TEXTS, TABLE, "embed_table.tfrecord", MANIFEST]


def write_dump(
    folder: str,
    trained: Trained,
    stores: Mapping[str, Store],
    logits: Mapping[str, np.ndarray],
    *,
    texts: Mapping[str, Stream],
    seed: int,
    facts: Mapping[str, Any],
) -> None:
    """The earlier dump stays whole until every file of this one is written."""
    with writing_together(folder, instead_of=DUMP_FILES) as scratch:
        files.write_pieces(
            files.join(scratch, TEXTS), ("".join(part).encode() for part in in_chunks(_text_lines(texts)))
        )
        _write_files(scratch, trained, stores, logits, seed, facts)


def _text_lines(texts: Mapping[str, Stream]) -> Iterator[str]:
    for split, examples in texts.items():
        for number, one in enumerate(examples()):
            second = {} if one.text_b is None else {"text_b": one.text_b}
            yield (
                json.dumps({"split": split, "example_index": number, "id": one.id, "text": one.text_a, **second}) + "\n"
            )


def _write_files(
    folder: str,
    trained: Trained,
    stores: Mapping[str, Store],
    logits: Mapping[str, np.ndarray],
    seed: int,
    facts: Mapping[str, Any],
) -> None:
    model, table = trained.model, trained.weights[trained.model.network.lookup_table]

    def path(name: str) -> str:
        return files.join(folder, name)

    for split, store in stores.items():
        # Readers tend to shuffle through a small buffer, which would leave a set that is sorted by label sorted.
        order = np.random.default_rng([seed, 4]).permutation(len(store)) if split == "train" else np.arange(len(store))
        records.write_records(path(SPLIT_FILES[split]), _records(model, store, logits[split], order))
    content = io.BytesIO()
    np.save(content, table)
    files.write_bytes(path(TABLE), content.getvalue())
    tokens = model.backbone.featurizer.tokenizer.tokens
    rows = {"token_id": range(len(table)), "token": [*tokens, *[""] * len(table)][: len(table)], "embedding": table}
    records.write_records(path("embed_table.tfrecord"), records.serialize(rows))
    model.backbone.write_files(folder)
    names = [*(SPLIT_FILES[split] for split in stores), TABLE, "embed_table.tfrecord"]
    manifest = {
        "format": FORMAT,
        "labels": model.task.labels,
        "counts": {split: len(store) for split, store in stores.items()},
        "shapes": {
            "input_ids": [model.backbone.record_length],
            "logit": [model.head.outputs],
            "embed_table": table.shape,
        },
        "checksums": {name: files.checksum(path(name)) for name in names},
        **facts,
        "model": model.describe(),
    }
    files.write_json(path(MANIFEST), manifest)


def read_manifest(folder: str) -> dict[str, Any]:
    if not (path := files.file_in(folder, MANIFEST)):
        raise UserError(f"There is no dump in {folder}. Run --do_dump on a trained run, or set --result_dir to one.")
    check_format(manifest := files.read_json(path), path)
    return manifest


def is_current(folder: str, fingerprint: str) -> bool:
    manifest = files.read_stamp(files.join(folder, MANIFEST))
    return manifest.get("fingerprint") == fingerprint and not _changed_files(folder, manifest)


def run_state(run: RunFolder) -> str | None:
    """Changes whenever the run trains on."""
    newest = run.checkpoints.newest()
    return fingerprint_of(newest) if newest else None


def warn_if_behind(folder: str, run: RunFolder) -> None:
    manifest = files.read_stamp(files.join(folder, MANIFEST))
    if "run_at" in manifest and run_state(run) not in (None, manifest["run_at"]):
        step = manifest["global_step"]
        log.warning(
            "The dump in %s is of step %d, and the run has trained since or is another. Run --do_dump again.",
            folder,
            step,
        )


def open_dump(folder: str) -> tuple[dict[str, Any], TextModel]:
    """The manifest and the teacher's description, if every file is the one that was dumped."""
    manifest = read_manifest(folder)
    if changed := _changed_files(folder, manifest):
        raise UserError(
            f"{changed[0]} is missing, or has changed since it was dumped. Move away what is left of it, and run "
            "--do_dump again."
        )
    return manifest, TextModel.read(folder, manifest["model"])


def as_frame(folder: str) -> "pandas.DataFrame":
    import pandas

    inner = files.join(folder, "result")
    if files.exists(files.join(inner, MANIFEST)):
        warn_if_behind(inner, RunFolder(folder))
        folder = inner
    manifest, model = open_dump(folder)
    task, threshold, frames = model.task, manifest["flags"].get("predict_threshold", 0.0), []
    for split in manifest["counts"]:
        for chunk in records.read_chunks(files.join(folder, SPLIT_FILES[split])):
            logits, targets = chunk.require("logit").dense(), labels_of(chunk, task)
            columns = {
                "split": split,
                "example_index": chunk.require("example_index").values,
                "label": task.rules.answers(targets, task.labels),
                "prediction": task.rules.answers(task.rules.decide(logits, model.thresholds(threshold)), task.labels),
                "label_ids": targets.tolist(),
                "logit": list(logits),
                "input_ids": list(chunk.require("input_ids").dense()),
            }
            if task.labels:
                columns["probability"] = list(task.rules.probabilities(logits))
            frames.append(pandas.DataFrame(columns))
    frame = pandas.concat(frames).sort_values(["split", "example_index"], ignore_index=True)
    return frame.join(pandas.DataFrame(_texts_of(folder, model, frame)))


def _texts_of(folder: str, model: TextModel, frame: "pandas.DataFrame") -> Iterator[dict[str, str]]:
    """Each row's id and text. Where the dump has none, as of ready records, its number and its tokens stand in."""
    lines = files.read_bytes(path).splitlines() if (path := files.file_in(folder, TEXTS)) else []
    try:
        known = {(row.pop("split"), row.pop("example_index")): row for row in map(json.loads, lines)}
    except (ValueError, LookupError, AttributeError):
        raise UserError(f"{path} is damaged. Delete it, and run --do_dump again.") from None
    for split, number, ids in zip(frame.split, frame.example_index, frame.input_ids, strict=True):
        yield known.get((split, number)) or {
            "id": str(number),
            "text": model.backbone.tokenizer.decode(np.trim_zeros(ids)),
        }


def _records(model: TextModel, store: Store, logits: np.ndarray, order: np.ndarray) -> Iterator[bytes]:
    backbone, weighted = model.backbone, bool((store.columns()["weight"] != 1).any())
    for start in range(0, len(order), records.CHUNK):
        rows = order[start : start + records.CHUNK]
        batch = store.rows(rows, backbone.record_length)
        columns = backbone.family.layout.to_record(batch["input_ids"], batch["segment_ids"], batch["lengths"])
        columns |= {"logit": logits[rows], "label_ids": batch["label_ids"], "example_index": rows}
        yield from records.serialize(columns | ({"weight": batch["weight"]} if weighted else {}))


def _changed_files(folder: str, manifest: Mapping[str, Any]) -> list[str]:
    paths = {files.join(folder, name): checksum for name, checksum in manifest["checksums"].items()}
    return [path for path, checksum in paths.items() if not files.exists(path) or files.checksum(path) != checksum]
