"""The `portable` folder of an export: the model in ONNX, with the programs that run it without TensorFlow."""

import hashlib
import inspect
import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from xltune import predictor
from xltune.data.cache import encode
from xltune.data.store import Store
from xltune.export import int8, programs
from xltune.export.onnx_graph import Graph
from xltune.export.onnx_translation import INPUTS, Traced
from xltune.model.trained import Trained
from xltune.predictor.familiarity import FAMILIARITY
from xltune.predictor.kinds import TaskKind
from xltune.predictor.onnx_predictor import DESCRIPTION, FORMAT, MODEL, TOKENIZER, open_session
from xltune.predictor.reading import Rows
from xltune.predictor.table_model import TABLE_MODEL
from xltune.processors import Example, files
from xltune.processors.errors import CannotExpress
from xltune.runs.portable_files import PROGRAMS

log = logging.getLogger("xltune")
_MOST_ERROR = 0.12  # of the logits' spread
_GOOD_AGREEMENT, _LEAST_AGREEMENT = 0.99, 0.9
_TIMED_TOKENS = 8000
_RANGE_ROWS = 200  # they fix the ranges of int8 values
# Tokens a batch. An encoder is fastest while a batch's states fit in the processor's cache.
_ENCODER_BATCH, _STUDENT_BATCH = 512, 4096
_RUNTIME_ERRORS = (runtime.Fail, runtime.InvalidArgument, runtime.InvalidGraph, runtime.NotImplemented)
_TRIAL_TEXTS = ("A short text.", "Café №5 costs 2,000, 😀 到了", "")


def write_portable(
    folder: str,
    trained: Trained,
    values: Mapping[str, np.ndarray],
    text_columns: list[list[str]],
    sample: Store | None,
    *,
    quantize: bool,
) -> None:
    """Writes nothing, and says why, for a model that cannot be expressed. int8 needs a `sample` of texts."""
    try:
        tokenizer, description = _description(trained)
        graph, model = _translated(trained, values)
    except (CannotExpress, *_RUNTIME_ERRORS) as error:  # the other exports are still worth having
        log.warning("There is no portable folder in this export: %s", error)
        return
    description |= {"text_columns": text_columns, "precision": "float32"}
    if sample and quantize and int8.has_large_weights(graph):
        model, facts = _quantized(trained, graph, model, sample, description["batch_tokens"])
        description |= facts
    elif sample:
        rows = sample.sampled_rows(max(1, int(_TIMED_TOKENS / sample.lengths.mean())), 0)
        description["texts_per_second"] = _timed(model, _rows(sample, rows), description["batch_tokens"])[1]
    data = {TOKENIZER: tokenizer.encode()} | (
        {FAMILIARITY: trained.familiarity.to_bytes()} if trained.familiarity else {}
    )
    data |= {TABLE_MODEL: trained.table.to_bytes()} if trained.table else {}
    further = trained.table.further if trained.table else ()
    programs_of_kind = _programs([trained.model.task.rules, *(target.decider.kind for target in further)])
    contents = programs_of_kind | data | {MODEL: model}
    for name, content in contents.items():
        files.write_bytes(files.join(folder, *name.split("/")), content)
    description |= {
        "model_sha256": hashlib.sha256(model).hexdigest(),
        "checksums": {name: hashlib.sha256(content).hexdigest() for name, content in data.items()},
        "programs": {name: hashlib.sha256(content).hexdigest() for name, content in programs_of_kind.items()},
        "megabytes": round(sum(map(len, contents.values())) / 1e6, 2),
    }
    files.write_json(files.join(folder, DESCRIPTION), description)


def _programs(used: Sequence[TaskKind]) -> dict[str, bytes]:
    """The package `predictor` with the modules of these kinds of task, and the programs that use it."""
    package, top = Path(predictor.__file__).parent, Path(programs.__file__).parent
    paths = {name: top / name for name in PROGRAMS}
    paths |= {
        f"predictor/{path.name}": path for ending in ("py", "html", "css") for path in sorted(package.glob(f"*.{ending}"))
    }
    kinds = [
        Path(inspect.getfile(ancestor))
        for kind in used
        for ancestor in type(kind).__mro__
        if issubclass(ancestor, TaskKind)
    ]
    paths |= {f"predictor/kinds/{path.name}": path for path in (package / "kinds" / "__init__.py", *kinds)}
    return {name: path.read_bytes() for name, path in paths.items()}


def _description(trained: Trained) -> tuple[str, dict[str, Any]]:
    """The content of tokenizer.json, and what the predictor needs of model.json."""
    backbone, task = trained.model.backbone, trained.model.task
    native, replacements = backbone.tokenizer.portable_rules()
    return native.to_str(), {
        "format": FORMAT,
        "model": backbone.title,
        "fingerprint": trained.fingerprint,
        "logits_fingerprint": trained.logits_fingerprint,
        "kind": task.kind,
        "labels": task.labels,
        "pairs": task.pairs,
        "feature_columns": [feature.name for feature in trained.table.features] if trained.table else [],
        "threshold": np.array(trained.thresholds).tolist(),
        "rule": trained.rule.describe(),
        "reading": {
            "length": backbone.record_length,
            "truncation": backbone.truncation,
            "single": backbone.tokenizer.single.parts,
            "pair": backbone.tokenizer.pair.parts,
            "replacements": replacements,
        },
        "batch_tokens": _STUDENT_BATCH if backbone.is_student else _ENCODER_BATCH,
    }


def _translated(trained: Trained, values: Mapping[str, np.ndarray]) -> tuple[Graph, bytes]:
    """Another TensorFlow may trace a model in a way that the rules misread, so both forms run on a few texts."""
    traced = Traced(trained.model.network, values)
    model = (graph := traced.translated()).serialized()
    seconds = _TRIAL_TEXTS[::-1] if trained.model.task.pairs else [None] * len(_TRIAL_TEXTS)
    examples = [Example("", *texts) for texts in zip(_TRIAL_TEXTS, seconds, strict=True)]
    tokens = encode(examples, trained.model.backbone.featurizer)[0]
    batch = {
        name: tokens[name][..., : tokens["lengths"].max() if name != "lengths" else None].astype(np.int64)
        for name in INPUTS
    }
    ours, theirs = open_session(model).run(["logits"], batch)[0], traced.logits(batch)
    trained.check_finite(theirs)
    if not (gap := np.abs(ours - theirs).max()) <= 1e-3 * max(1.0, np.abs(theirs).max()):
        raise CannotExpress(f"Its logits in ONNX differ from TensorFlow's by {gap:.3g}. Please report that.")
    return graph, model


def _quantized(
    trained: Trained, graph: Graph, exact: bytes, sample: Store, batch_tokens: int
) -> tuple[bytes, dict[str, Any]]:
    """The fastest int8 form that stays close to the exact model, or else the most careful, and what was measured."""
    kind, rows = trained.model.task.rules, _rows(sample, np.arange(len(sample)))
    logits, speed = _timed(exact, rows, batch_tokens)
    # Most rows have no say in the ranges, so that the comparison also sees values beyond them.
    ranged = _rows(sample, sample.sampled_rows(min(_RANGE_ROWS, (len(sample) + 1) // 2), 0))
    ranges = int8.ranges_of(graph, (batch for _, batch in ranged.batches(batch_tokens)))
    for form in int8.FORMS if ranges else int8.FORMS[:1]:
        small = int8.quantized(graph, ranges, form).serialized()
        small_logits, small_speed = _timed(small, rows, batch_tokens)
        agreement = kind.agreement(trained.guesses(small_logits), trained.guesses(logits))
        is_close = np.linalg.norm(small_logits - logits) <= _MOST_ERROR * np.linalg.norm(logits - logits.mean(0))
        if is_close and (agreement or 0) >= _GOOD_AGREEMENT:
            break
    check = {"rows": len(sample), "agreement": agreement, "form": form}
    if agreement is not None and agreement < _LEAST_AGREEMENT:
        return exact, {"check": check, "texts_per_second": speed}
    return small, {"precision": "int8", "check": check, "texts_per_second": small_speed}


def _rows(sample: Store, places: np.ndarray) -> Rows:
    batch = sample.rows(places, int(sample.lengths.max()))
    lengths = batch["lengths"].astype(np.int64)
    real = np.arange(batch["input_ids"].shape[1]) < lengths[:, None]
    return Rows(
        batch["input_ids"][real].astype(np.int64), batch["segment_ids"][real].astype(np.int64), lengths, lengths
    )


def _timed(model: bytes, rows: Rows, batch_tokens: int) -> tuple[np.ndarray, float]:
    """The logits, and the texts a second. A pass that is too short to time is repeated."""
    session = open_session(model)
    seconds: list[float] = []
    while len(seconds) < 3 and sum(seconds) < 1:
        began = time.perf_counter()
        logits = rows.outputs(lambda batch: {"logits": session.run(["logits"], batch)[0]}, batch_tokens)["logits"]
        seconds.append(time.perf_counter() - began)
    return logits, round(len(logits) / min(seconds), 1)
