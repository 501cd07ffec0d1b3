"""`--quantize` and `--trim_vocabulary` make another model. This tries it on sample texts, and fits it out as one."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.data.store import Store
from xltune.export import int8, recalibration
from xltune.export.onnx_graph import Graph
from xltune.export.sample_runs import rows_of, timed
from xltune.export.trimming import Trimmed
from xltune.model.trained import Trained
from xltune.predictor.reading import Batch, Rows
from xltune.scoring.goals import Goals

log = logging.getLogger("xltune")
_RANGE_ROWS = 200  # they fix the ranges of int8 values
_SMALL_ERROR = 0.06  # of the logits' spread. With more, the careful form is tried
_WORTHWHILE = 0.75  # and taken, if it has at most this share of the fast form's error
_LEAST_AGREEMENT = 0.9  # of int8


@dataclass(frozen=True)
class Shrunk:
    graph: Graph
    trained: Trained  # with the familiarity and the cut-offs that go with the graph
    facts: dict[str, Any]  # for model.json


@dataclass(frozen=True)
class _Trial:
    graph: Graph
    outputs: Batch
    speed: float


def shrunk(
    trained: Trained,
    graph: Graph,
    sample: Store,
    batch_tokens: int,
    *,
    quantize: bool,
    trim: Trimmed | None,
    goals: Goals | None,
) -> Shrunk | None:
    """None if the smaller model cannot meet the goal. With `trim`, the `graph` has the trimmed table already."""
    rows = rows_of(sample, np.arange(len(sample)))
    exact = best = _Trial(graph, *timed(graph, rows, batch_tokens))
    facts: dict[str, Any] = {}

    def agreement(outputs: Batch) -> float | None:
        logits = recalibration.corrected(graph, outputs, exact.outputs)[1]["logits"]
        return trained.model.task.rules.agreement(trained.guesses(logits), trained.guesses(exact.outputs["logits"]))

    if quantize:
        form, small = _in_int8(exact, sample, batch_tokens)
        facts["check"] = {"rows": len(sample), "agreement": (share := agreement(small.outputs)), "form": form}
        if share is None or share >= _LEAST_AGREEMENT:
            best, facts["precision"] = small, "int8"
    facts["texts_per_second"] = best.speed
    as_read = trim.as_if_new(rows) if trim else rows
    if trim:
        best = _Trial(best.graph, *timed(best.graph, as_read, batch_tokens))
        facts["vocabulary"] = {"tokens": len(trim.kept), "agreement": agreement(best.outputs)}
    if best is exact:
        return Shrunk(graph, trained, facts)

    corrected, outputs = recalibration.corrected(best.graph, best.outputs, exact.outputs)
    own = recalibration.recalibrated(
        trained, goals, _with_table(trained, outputs, as_read), _with_table(trained, exact.outputs, rows)
    )
    if _unmet_goals(own) > _unmet_goals(trained):
        log.warning(
            "No cut-off would keep the --target_accuracy in a smaller portable model, so it has its full size. For a "
            "smaller one, give the run a lower target."
        )
        return None
    return Shrunk(corrected, own, facts)


def _with_table(trained: Trained, outputs: Batch, rows: Rows) -> Batch:
    """With the further targets' logits. Feature columns are the same for both models, so they are left empty."""
    if not (table := trained.table):
        return outputs
    token_ids, gaps = np.split(rows.input_ids, np.cumsum(rows.lengths)[:-1]), [None] * len(table.features)
    return table.outputs(outputs, token_ids, [gaps] * len(token_ids), trained.model.task.rules)


def _unmet_goals(trained: Trained) -> int:
    """A target whose goal is out of reach has a cut-off that no confidence passes."""
    rules = [trained.rule, *(target.rule for target in (trained.table.further if trained.table else ()))]
    return sum((rule.min_confidence or 0) > 1 for rule in rules)


def _in_int8(exact: _Trial, sample: Store, batch_tokens: int) -> tuple[str, _Trial]:
    """The form goes by the error of the logits. How many answers change is largely luck."""
    rows, logits = rows_of(sample, np.arange(len(sample))), exact.outputs["logits"]
    # Most rows have no say in the ranges, so that the comparison also sees values beyond them.
    ranged = rows_of(sample, sample.sampled_rows(min(_RANGE_ROWS, (len(sample) + 1) // 2), 0))
    ranges = int8.ranges_of(exact.graph, (batch for _, batch in ranged.batches(batch_tokens)))

    def tried(form: str) -> _Trial:
        graph = int8.quantized(exact.graph, ranges, form)
        return _Trial(graph, *timed(graph, rows, batch_tokens))

    def error(trial: _Trial) -> float:
        """Without its steady part, which is undone later."""
        return float((trial.outputs["logits"] - logits).var(0).sum() ** 0.5)

    fast = tried("fast")
    if not ranges or error(fast) <= _SMALL_ERROR * logits.var(0).sum() ** 0.5:
        return "fast", fast
    careful = tried("careful")
    return ("careful", careful) if error(careful) <= _WORTHWHILE * error(fast) else ("fast", fast)
