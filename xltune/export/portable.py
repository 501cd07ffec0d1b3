"""The `portable` folder of an export: the model in ONNX, with the programs that run it without TensorFlow."""

import dataclasses
import hashlib
import inspect
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from xltune import predictor
from xltune.data.cache import encode
from xltune.data.store import Store
from xltune.export import int8, programs, trimming
from xltune.export.onnx_graph import Graph
from xltune.export.onnx_translation import INPUTS, Traced
from xltune.export.sample_runs import rows_of, timed
from xltune.export.shrinking import shrunk
from xltune.model.trained import Trained
from xltune.predictor.familiarity import FAMILIARITY
from xltune.predictor.kinds import TaskKind
from xltune.predictor.ngrams import KERNEL
from xltune.predictor.onnx_predictor import DESCRIPTION, FORMAT, MODEL, TOKENIZER, open_session
from xltune.predictor.table_model import TABLE_MODEL
from xltune.processors import Example, files
from xltune.processors.errors import CannotExpress
from xltune.runs.portable_files import PROGRAMS
from xltune.scoring.goals import Goals

log = logging.getLogger("xltune")
_TIMED_TOKENS = 8000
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
    goals: Goals | None = None,
    trim_to: Store | None = None,
) -> None:
    """Writes nothing, and says why, for a model that cannot be expressed.

    To be int8, or trimmed to the tokens of `trim_to`, it needs a `sample` of texts, and gets cut-offs for the `goals`.
    """
    try:
        tokenizer, description = description_of(trained)
        graph = _translated(trained, values)
    except (CannotExpress, *_RUNTIME_ERRORS) as error:  # the other exports are still worth having
        log.warning("There is no portable folder in this export: %s", error)
        return
    description |= {"text_columns": text_columns, "precision": "float32"}
    quantize, batch_tokens = quantize and int8.has_large_weights(graph), description["batch_tokens"]
    trim, small = None, None
    if sample and (quantize or trim_to):
        trim = trimming.trimmed(tokenizer, description["reading"], trim_to, sample) if trim_to else None
        table = trained.model.backbone.config.table  # that of an n-gram student has a row for each n-gram, not token
        start = trimming.with_kept_rows(graph, values[table], trim.kept) if trim and table != KERNEL else graph
        small = shrunk(trained, start, sample, batch_tokens, quantize=quantize, trim=trim, goals=goals)
    if small:
        graph, trained = small.graph, small.trained
        description |= small.facts | _decision(trained)
        if trim:
            graph, tokenizer = trimming.taking_new_ids(graph, trim.kept), trim.tokenizer
            trained = dataclasses.replace(trained, table=trained.table and trim.renumbered(trained.table))
            description["reading"] = trim.reading
    elif sample:
        rows = sample.sampled_rows(max(1, int(_TIMED_TOKENS / sample.lengths.mean())), 0)
        description["texts_per_second"] = timed(graph, rows_of(sample, rows), batch_tokens)[1]
    model = graph.serialized()
    if "vocabulary" in description or description["precision"] == "int8":  # some answers differ from the run's
        description["fingerprint"] = files.fingerprint(trained.fingerprint, hashlib.sha256(model).hexdigest())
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
        f"predictor/{path.name}": path
        for ending in ("py", "html", "css")
        for path in sorted(package.glob(f"*.{ending}"))
    }
    kinds = [
        Path(inspect.getfile(ancestor))
        for kind in used
        for ancestor in type(kind).__mro__
        if issubclass(ancestor, TaskKind)
    ]
    paths |= {f"predictor/kinds/{path.name}": path for path in (package / "kinds" / "__init__.py", *kinds)}
    return {name: path.read_bytes() for name, path in paths.items()}


def description_of(trained: Trained) -> tuple[str, dict[str, Any]]:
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
        **_decision(trained),
        "reading": {
            "length": backbone.record_length,
            "truncation": backbone.truncation,
            "single": backbone.tokenizer.single.parts,
            "pair": backbone.tokenizer.pair.parts,
            "replacements": replacements,
        },
        "batch_tokens": _STUDENT_BATCH if backbone.is_student else _ENCODER_BATCH,
    }


def _decision(trained: Trained) -> dict[str, Any]:
    return {"threshold": np.array(trained.thresholds).tolist(), "rule": trained.rule.describe()}


def _translated(trained: Trained, values: Mapping[str, np.ndarray]) -> Graph:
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
    return graph
