"""The result folder: per-example logits, the embedding table, and a manifest that is written last."""

import io
import logging
import posixpath
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from data import records
from data.store import Store
from data.token_records import labels_of
from processors import UserError, files
from xltune.evaluation import metrics
from xltune.model.text_model import TextModel
from xltune.results.predictions import answers
from xltune.storage.checkpoints import fingerprint_of
from xltune.storage.run_folder import FORMAT, RunFolder, check_format

if TYPE_CHECKING:
    import pandas

log = logging.getLogger("xltune")
MANIFEST = "manifest.json"
TABLE = "embed_table.npy"
SPLIT_FILES = {"train": "train_res.tfrecord", "valid": "valid_res.tfrecord"}


def write_dump(
    folder: str,
    model: TextModel,
    table: np.ndarray,
    stores: Mapping[str, Store],
    logits: Mapping[str, np.ndarray],
    *,
    seed: int,
    facts: Mapping[str, Any],
) -> None:
    def path(name: str) -> str:
        return posixpath.join(folder, name)

    for name in (MANIFEST, *SPLIT_FILES.values()):  # until the manifest is back, no reader trusts the folder
        files.remove(path(name))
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
            "input_ids": [model.backbone.max_seq_length],
            "logit": [model.head.outputs],
            "embed_table": table.shape,
        },
        "checksums": {name: files.checksum(path(name)) for name in names},
        **facts,
        "model": model.describe(),
    }
    files.write_json(path(MANIFEST), manifest)


def read_manifest(folder: str) -> dict[str, Any] | None:
    manifest = files.read_json(path) if files.exists(path := posixpath.join(folder, MANIFEST)) else None
    if manifest is not None:
        check_format(manifest, path)
    return manifest


def is_current(folder: str, fingerprint: str) -> bool:
    manifest = files.read_stamp(posixpath.join(folder, MANIFEST))
    return manifest.get("fingerprint") == fingerprint and not _changed_files(folder, manifest)


def run_state(run: RunFolder) -> str | None:
    """Changes whenever the run trains on."""
    newest = run.checkpoints.newest()
    return fingerprint_of(newest) if newest else None


def lags_behind(manifest: Mapping[str, Any], run: RunFolder) -> bool:
    return run_state(run) not in (None, manifest["run_at"])


def warn_if_behind(folder: str, run: RunFolder) -> None:
    if (manifest := read_manifest(folder)) and lags_behind(manifest, run):
        step = manifest["global_step"]
        log.warning(
            "The dump in %s is of step %d, and the run has trained since or is another. Run --do_dump again.",
            folder,
            step,
        )


def open_dump(folder: str) -> tuple[dict[str, Any], TextModel]:
    """The manifest and the teacher's description, if every file is the one that was dumped."""
    manifest = read_manifest(folder)
    if manifest is None:
        raise UserError(f"There is no dump in {folder}. Run --do_dump on a trained run, or set --result_dir to one.")
    if changed := _changed_files(folder, manifest):
        raise UserError(f"{changed[0]} is missing, or has changed since it was dumped. Run --do_dump again.")
    return manifest, TextModel.read(folder, manifest["model"])


def as_frame(folder: str) -> "pandas.DataFrame":
    import pandas

    inner = posixpath.join(folder, "result")
    if files.exists(posixpath.join(inner, MANIFEST)):
        warn_if_behind(inner, RunFolder(folder))
        folder = inner
    manifest, model = open_dump(folder)
    task, frames = model.task, []
    for split in manifest["counts"]:
        for chunk in records.read_chunks(posixpath.join(folder, SPLIT_FILES[split])):
            logits, targets = chunk.require("logit").dense(), labels_of(chunk, task)
            as_logits = (
                np.eye(len(task.labels))[targets] if task.kind == "classification" else targets.reshape(len(chunk), -1)
            )
            columns = {
                "split": split,
                "example_index": chunk.require("example_index").values,
                "label": answers(task, as_logits, 0.0),
                "prediction": answers(task, logits, manifest["flags"].get("predict_threshold", 0.0)),
                "label_ids": targets.tolist(),
                "logit": list(logits),
                "input_ids": list(chunk.require("input_ids").dense()),
            }
            if task.kind != "regression":
                columns["probability"] = list(metrics.probabilities(task.kind, logits))
            frames.append(pandas.DataFrame(columns))
    return pandas.concat(frames).sort_values(["split", "example_index"], ignore_index=True)


def _records(model: TextModel, store: Store, logits: np.ndarray, order: np.ndarray) -> Iterator[bytes]:
    backbone, weighted = model.backbone, bool((store.columns()["weight"] != 1).any())
    for start in range(0, len(order), records.CHUNK):
        rows = order[start : start + records.CHUNK]
        batch = store.rows(rows, backbone.max_seq_length)
        columns = backbone.family.layout.to_record(batch["input_ids"], batch["segment_ids"], batch["lengths"])
        columns |= {"logit": logits[rows], "label_ids": batch["label_ids"], "example_index": rows}
        yield from records.serialize(columns | ({"weight": batch["weight"]} if weighted else {}))


def _changed_files(folder: str, manifest: Mapping[str, Any]) -> list[str]:
    paths = {posixpath.join(folder, name): checksum for name, checksum in manifest["checksums"].items()}
    return [path for path, checksum in paths.items() if not files.exists(path) or files.checksum(path) != checksum]
