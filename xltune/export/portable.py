"""The `portable` folder of an export: the model in ONNX, with the programs that run it without TensorFlow."""

import hashlib
import logging
import time
from collections.abc import Mapping
from importlib import resources
from typing import Any

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from xltune.data.cache import encode
from xltune.data.store import Batch, Store
from xltune.export import int8
from xltune.export.onnx_graph import Graph
from xltune.export.onnx_translation import INPUTS, Traced
from xltune.model.text_model import WORK_A_MINUTE
from xltune.model.trained import Trained
from xltune.predictor import predictor
from xltune.processors import Example, files
from xltune.processors.errors import CannotExpress
from xltune.runs.portable_files import COPIED, DESCRIPTION, MODEL, TOKENIZER
from xltune.scoring.guessing import agreement

log = logging.getLogger("xltune")
_MOST_LOSS = 0.005  # of the headline score
_MOST_ERROR = 0.12  # of the logits' spread
_MOST_ROWS, _FEWEST_ROWS = 2000, 200
_MOST_WORK = 0.6 * WORK_A_MINUTE
_RANGE_ROWS = 200  # they fix the ranges of int8 values
# Tokens a batch. An encoder is fastest while a batch's states fit in the processor's cache.
_ENCODER_BATCH, _STUDENT_BATCH = 512, 4096
_RUNTIME_ERRORS = (runtime.Fail, runtime.InvalidArgument, runtime.InvalidGraph, runtime.NotImplemented)
_TRIAL_TEXTS = ("A short text.", "Café №5 costs 2,000, 😀 到了", "")


def write_portable(
    folder: str, trained: Trained, values: Mapping[str, np.ndarray], dev: Store | None, *, quantize: bool
) -> None:
    """Writes nothing, and says why, for a model that cannot be expressed. `dev` has the labels to check int8 by."""
    try:
        tokenizer, description = _description(trained)
        graph, exact = _translated(trained, values)
    except (CannotExpress, *_RUNTIME_ERRORS) as error:  # the other exports are still worth having
        log.warning("There is no portable folder in this export: %s", error)
        return
    model, facts = exact, {"precision": "float32"}
    is_worth_it = quantize and int8.has_large_weights(graph)
    if dev:
        model, facts = _checked(
            trained, graph if is_worth_it else None, exact, _sample(trained, dev), description["batch_tokens"]
        )
    elif is_worth_it:
        log.warning("There are no dev rows to check int8 on, so the portable model is float32. Add --dev_file.")

    contents = {name: resources.files("xltune.predictor").joinpath(name).read_bytes() for name in COPIED}
    contents |= {MODEL: model, TOKENIZER: tokenizer.encode()}
    for name, content in contents.items():
        files.write_bytes(files.join(folder, name), content)
    description |= {"model_sha256": hashlib.sha256(model).hexdigest(), **facts}
    description["megabytes"] = round(sum(map(len, contents.values())) / 1e6, 2)
    files.write_json(files.join(folder, DESCRIPTION), description)


def _description(trained: Trained) -> tuple[str, dict[str, Any]]:
    """The content of tokenizer.json, and what the predictor needs of model.json."""
    backbone, task = trained.model.backbone, trained.model.task
    native, replacements = backbone.tokenizer.portable_rules()
    return native.to_str(), {
        "format": predictor.FORMAT,
        "model": backbone.title,
        "fingerprint": trained.fingerprint,
        "kind": task.kind,
        "labels": task.labels,
        "pairs": task.pairs,
        "threshold": np.array(trained.thresholds).tolist(),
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
    ours, theirs = predictor.open_session(model).run(["logits"], batch)[0], traced.logits(batch)
    trained.check_finite(theirs)
    if not (gap := np.abs(ours - theirs).max()) <= 1e-3 * max(1.0, np.abs(theirs).max()):
        raise CannotExpress(f"Its logits in ONNX differ from TensorFlow's by {gap:.3g}. Please report that.")
    return graph, model


def _sample(trained: Trained, dev: Store) -> Batch:
    """As many rows as are cheap to score, in a random order."""
    backbone = trained.model.backbone
    work = backbone.token_work * backbone.read_lengths(dev.lengths).mean()
    rows = int(np.clip(_MOST_WORK / work, _FEWEST_ROWS, _MOST_ROWS))
    chosen = np.random.default_rng(0).permutation(len(dev))[:rows]
    return dev.rows(chosen, int(dev.lengths[chosen].max()))


def _checked(
    trained: Trained, graph: Graph | None, exact: bytes, dev: Batch, batch_tokens: int
) -> tuple[bytes, dict[str, Any]]:
    """The int8 form of `graph` if it scores as well as the exact model, or else that; and what was measured."""
    task, count = trained.model.task, len(dev["lengths"])

    def score(logits: np.ndarray) -> float | None:
        return task.rules.score(logits, dev["label_ids"], trained.thresholds).get(task.metric)

    logits, speed = _timed(exact, _rows(dev, count), batch_tokens)
    before = score(logits)
    check: dict[str, Any] = {"rows": count, "metric": task.metric, "float32": before}
    model, precision = exact, "float32"
    if graph:
        # Half of the rows have no say in the ranges, so that the check also sees values beyond them.
        samples = _rows(dev, min(_RANGE_ROWS, (count + 1) // 2)).batches(batch_tokens)
        ranges = int8.ranges_of(graph, (batch for _, batch in samples))
        forms = int8.FORMS if ranges else int8.FORMS[:1]
        for form in forms:
            small = int8.quantized(graph, ranges, form).serialized()
            small_logits, small_speed = _timed(small, _rows(dev, count), batch_tokens)
            after = score(small_logits)
            same = agreement(task.rules, small_logits, trained.decide(logits), trained.thresholds)
            check |= {"int8": after, "agreement": same, "form": form}
            # A few dev rows can miss a real loss, so the faster forms must also stay close to the exact logits.
            is_close = np.linalg.norm(small_logits - logits) <= _MOST_ERROR * np.linalg.norm(logits - logits.mean(0))
            holds_score = before is not None and after is not None and after >= before - _MOST_LOSS - 1e-9
            if holds_score and (is_close or form == forms[-1]):
                model, precision, speed = small, "int8", small_speed
                break
    return model, {"precision": precision, "check": check, "texts_per_second": round(speed, 1)}


def _rows(dev: Batch, count: int) -> predictor.Rows:
    lengths = dev["lengths"][:count].astype(np.int64)
    real = np.arange(dev["input_ids"].shape[1]) < lengths[:, None]
    ids, segments = (dev[name][:count][real].astype(np.int64) for name in ("input_ids", "segment_ids"))
    return predictor.Rows(ids, segments, lengths)


def _timed(model: bytes, rows: predictor.Rows, batch_tokens: int) -> tuple[np.ndarray, float]:
    """The logits, and the texts a second. A pass that is too short to time is repeated."""
    session = predictor.open_session(model)
    seconds: list[float] = []
    while len(seconds) < 3 and sum(seconds) < 1:
        began = time.perf_counter()
        logits = predictor.run_sorted(session, rows, "logits", batch_tokens)
        seconds.append(time.perf_counter() - began)
    return logits, len(logits) / min(seconds)
