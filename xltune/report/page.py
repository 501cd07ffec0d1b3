"""Gathers the analyses and fills in the template."""

import base64
import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from xltune.report import charts, classes, heatmap, lengths, mistakes, wording
from xltune.report.contents import Report
from xltune.report.reliability import calibration
from xltune.scoring import bootstrap
from xltune.scoring.guessing import guessing_scores
from xltune.scoring.outcome import hits_of
from xltune.scoring.verdict import Contender
from xltune.settings.metric_names import lower_is_better

_MAX_TABLE_CLASSES = 7


@dataclass(frozen=True, kw_only=True)
class Score:
    name: str
    title: str
    value: float
    baseline: float | None


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xltune.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=wording.number, percent=wording.percent, count=wording.count, clip=wording.clip)
    environment.filters.update(marked=wording.marked)
    return environment.get_template("page.html")


def render(report: Report) -> str:
    """The whole page, which runs no script and requests nothing."""
    style = resources.files("xltune.report").joinpath("style.css").read_text(encoding="utf-8")
    page = _template().render(
        report=report,
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        trade_offs=_trade_offs(report.comparison),
        **_score_sections(report),
        **_example_sections(report),
    )
    # A file name that is not valid UTF-8 reaches Python as lone surrogates, which could not be written out.
    return page.encode("utf-8", "replace").decode()


def _trade_offs(models: Sequence[Contender]) -> list[tuple[str, charts.Chart]]:
    """Score against speed and against size, each with its axis's title. If all were exported, they are as shipped."""
    costs: dict[str, list[Any]] = {
        "Texts a second, portable": [model.portable_texts_per_second for model in models],
        "Megabytes, portable": [model.portable_megabytes for model in models],
    }
    if not all(map(all, costs.values())):
        costs = {
            "Texts a second": [model.texts_per_second for model in models],
            "Parameters": [model.parameters for model in models],
        }
    names, scores = [wording.clip(model.name, 30) for model in models], [model.score for model in models]
    return [
        (title, charts.trade_off(names, values, scores)) for title, values in costs.items() if values and all(values)
    ]


def _score_sections(report: Report) -> dict[str, Any]:
    """The sections that follow from the recorded results."""
    baseline = guessing_scores(report.outcome)
    names = dict.fromkeys((report.metric, *report.rules.metric_names(len(report.outcome.task.labels)), "eval_loss"))
    scores = [
        Score(name=name, title=wording.metric_title(name, report.outcome), value=value, baseline=baseline.get(name))
        for name in names
        if math.isfinite(value := report.results.get(name, math.nan))
    ]
    headline = scores[0] if scores else None
    interval = headline and (
        report.results.get(f"{headline.name}_interval")
        or bootstrap.interval(report.outcome, headline.name, report.seed)
    )

    def history(name: str) -> list[tuple[int, float]]:
        return [(step, results[name]) for step, results in report.dev_history if name in results]

    classes_of_rows = report.rules.classes(report.outcome.targets)
    step = report.results.get("global_step")
    curve = next((score for score in scores if score.name != "eval_loss"), None)
    return {
        "metric_title": wording.metric_title(report.metric, report.outcome),
        "headline": headline,
        "lower_is_better": headline and lower_is_better(headline.name),
        "interval": interval,
        "scores": scores,
        "majority": "" if classes_of_rows is None else report.labels[int(np.bincount(classes_of_rows).argmax())],
        "step": step,
        "loss_chart": charts.curves({"Training": report.train_loss, "Dev": history("eval_loss")}, step),
        "dev_title": curve and curve.title,
        "dev_chart": curve and charts.curves({"Dev": history(curve.name)}, step),
    }


def _example_sections(report: Report) -> dict[str, Any]:
    """The sections that follow from each example's logits."""
    outcome, (worst, wrong) = report.outcome, mistakes.worst_mistakes(report)
    row_scores = report.rules.row_scores(outcome.decisions, outcome.targets)
    sections = {
        "mistakes": worst,
        "wrong": wrong,
        "bands": lengths.bands(row_scores, report.lengths, report.max_seq_length),
        "truncated": int((report.lengths > report.max_seq_length).sum()),
    }
    for name in report.rules.sections:
        sections |= _SECTIONS[name](report)
    return sections


def _classes(report: Report) -> dict[str, Any]:
    outcome, count = report.outcome, len(report.labels)
    many, known = count > _MAX_TABLE_CLASSES, outcome.at(outcome.is_known)
    matrix = classes.confusion(hits_of(outcome.decisions, outcome.targets, count), regroup=many)
    bins = calibration(report.rules, known.logits, known.targets)
    return {
        "class_scores": classes.class_scores(outcome.decisions, outcome.targets, count),
        "matrix": matrix,
        "shades": heatmap.shades(matrix),
        "heatmap": heatmap.heatmap(matrix, report.labels) if many else None,
        "calibration_error": bins.error,
        "reliability": charts.reliability(bins),
    }


# The sections that a kind of task may name.
_SECTIONS: dict[str, Callable[[Report], dict[str, Any]]] = {
    "classes": _classes,
    "handover": lambda report: {"coverage_chart": report.coverage and charts.accuracy_by_coverage(report.coverage)},
    "scatter": lambda report: {"scatter": charts.scatter(report.outcome.targets, report.outcome.decisions)},
}
