"""Adds to a run's finished model the files with which `runs/onnx_model.py` answers."""

import hashlib
import itertools
import logging
import math
from typing import Any

from xltune.export.linked_graph import LinkedGraph
from xltune.export.portable import description_of
from xltune.model.trained import Trained
from xltune.predictor.familiarity import FAMILIARITY
from xltune.predictor.onnx_predictor import DESCRIPTION, MODEL, TOKENIZER
from xltune.predictor.table_model import TABLE_MODEL
from xltune.processors import files
from xltune.processors.errors import CannotExpress
from xltune.runs.onnx_model import STORED_AS, linked_weights
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RECORD, text_columns

log = logging.getLogger("xltune")
_TRIAL_TEXTS = ("A short text.", "Café №5 costs 2,000, 😀 到了", "")


def write_onnx_beside(path: str, trained: Trained, earlier: str) -> None:
    """`path` is the folder that `write_model` has just filled, and `earlier` that of the model which it will replace.

    Writes nothing, and says why, for a model that cannot be expressed.
    """
    folder, data_file = RunFolder(path), f"model.ckpt-{trained.step}.data-00000-of-00001"
    assert folder.record
    data = files.read_bytes(folder.file(data_file))
    checksums = {data_file: hashlib.sha256(data).hexdigest()}
    try:
        tokenizer, description = description_of(trained)
        graph, tensors = _graph_in(earlier, trained, checksums) or _new_graph(trained, data_file, data)
    except CannotExpress as error:
        log.warning("This model will predict through TensorFlow, which is slower to start: %s", error)
        return
    files.write_bytes(folder.file(STORED_AS[MODEL]), graph)
    files.write_text(folder.file(STORED_AS[TOKENIZER]), tokenizer)
    parts = {name: folder.file(STORED_AS.get(name, name)) for name in (TOKENIZER, FAMILIARITY, TABLE_MODEL)}
    present = {name: part for name, part in parts.items() if files.exists(part)}
    description |= {
        "text_columns": text_columns(folder.record.columns),
        "precision": "float32",
        "model_sha256": hashlib.sha256(graph).hexdigest(),
        "checksums": checksums | {name: files.checksum(part) for name, part in present.items()},
        "megabytes": round((len(data) + len(graph) + sum(map(files.size_of, present.values()))) / 1e6, 2),
        "weights": {"file": data_file, "tensors": tensors},
        "record_sha256": files.checksum(folder.file(RECORD)),
    }
    files.write_json(folder.file(STORED_AS[DESCRIPTION]), description, indent=None)


def _graph_in(folder: str, trained: Trained, checksums: dict[str, str]) -> tuple[bytes, dict[str, Any]] | None:
    """That folder's, if it is of the same network and weights. A new goal changes neither."""
    found, path = files.read_stamp(files.join(folder, STORED_AS[DESCRIPTION])), files.join(folder, STORED_AS[MODEL])
    if found.get("logits_fingerprint") != trained.logits_fingerprint or checksums.items() - found["checksums"].items():
        return None
    is_whole = files.exists(path) and files.checksum(path) == found["model_sha256"]
    return (files.read_bytes(path), found["weights"]["tensors"]) if is_whole else None


def _new_graph(trained: Trained, data_file: str, data: bytes) -> tuple[bytes, dict[str, Any]]:
    """A checkpoint's data file is its tensors end to end, in the order of their names."""
    network = trained.model.network
    sizes = {name: 4 * math.prod(spec.shape) for name, spec in network.specs.items()} | {"global_step": 8}
    names = sorted(sizes)
    offsets = dict(zip(names, itertools.accumulate((sizes[name] for name in names), initial=0), strict=False))
    tensors = {name: {"offset": offsets[name], "shape": spec.shape} for name, spec in network.specs.items()}
    weights = linked_weights(data, tensors) if len(data) == sum(sizes.values()) else {}
    sample = names[:: max(1, len(names) // 8)]
    if not weights or any(
        weights[name].tobytes() != trained.weights[name].tobytes() for name in sample if name in weights
    ):
        raise CannotExpress("This TensorFlow lays out a checkpoint in another way. Please report that.")
    graph = LinkedGraph(network, weights, data_file, offsets)
    seconds = _TRIAL_TEXTS[::-1] if trained.model.task.pairs else [None] * len(_TRIAL_TEXTS)
    graph.check(trained.model.backbone.featurizer.reader.read(_TRIAL_TEXTS, seconds))
    return graph.content, {name: tensors[name] for name in graph.linked}
