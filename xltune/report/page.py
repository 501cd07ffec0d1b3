"""Gathers the analyses and fills in the template."""

import base64
import functools
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from xltune.report import charts, classes, heatmap, lengths, mistakes, wording
from xltune.report.contents import Contender, Report
from xltune.report.reliability import calibration
from xltune.scoring import bootstrap
from xltune.scoring import guessing as metrics
from xltune.scoring.cut_offs import coverage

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
    finite = bool(np.isfinite(report.logits).all())
    page = _template().render(
        report=report,
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        finite=finite,
        trade_offs=_trade_offs(report.comparison),
        **_score_sections(report, finite),
        **(_example_sections(report) if finite else {}),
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


def _score_sections(report: Report, finite: bool) -> dict[str, Any]:
    """The sections that follow from the recorded results."""
    baseline = metrics.baseline(report.kind, report.targets, len(report.labels))
    names = dict.fromkeys((report.metric, *report.rules.metric_names(len(report.labels)), "eval_loss"))
    scores = [
        Score(name=name, title=wording.metric_title(name, report.rules), value=value, baseline=baseline.get(name))
        for name in names
        if math.isfinite(value := report.results.get(name, math.nan))
    ]
    headline = scores[0] if scores else None
    interval = None
    if headline and finite:
        interval = bootstrap.interval(
            report.rules, headline.name, report.logits, report.targets, report.threshold, report.seed
        )

    def history(name: str) -> list[tuple[int, float]]:
        return [(step, results[name]) for step, results in report.dev_history if name in results]

    one_label = report.rules.has_labels and not report.rules.several_labels
    step = report.results.get("global_step")
    curve = next((score for score in scores if score.name != "eval_loss"), None)
    return {
        "metric_title": wording.metric_title(report.metric, report.rules),
        "headline": headline,
        "lower_is_better": headline and metrics.lower_is_better(headline.name),
        "interval": interval,
        "scores": scores,
        "majority": report.labels[int(np.bincount(report.targets).argmax())] if one_label else "",
        "step": step,
        "loss_chart": charts.curves({"Training": report.train_loss, "Dev": history("eval_loss")}, step),
        "dev_title": curve and curve.title,
        "dev_chart": curve and charts.curves({"Dev": history(curve.name)}, step),
    }


def _example_sections(report: Report) -> dict[str, Any]:
    """The sections that follow from each example's logits."""
    predictions = report.rules.decide(report.logits, report.threshold)
    worst, wrong = mistakes.worst_mistakes(report, predictions)
    sections = {
        "mistakes": worst,
        "wrong": wrong,
        "bands": lengths.bands(report.rules, predictions, report.targets, report.lengths, report.max_seq_length),
        "truncated": int((report.lengths > report.max_seq_length).sum()),
    }
    if not report.rules.has_labels:
        return sections | {"scatter": charts.scatter(report.targets, predictions)}

    found = classes.outcomes(predictions, report.targets, len(report.labels))
    many = len(report.labels) > _MAX_TABLE_CLASSES
    matrix = classes.confusion(found, regroup=many)
    bins = calibration(report.rules, report.logits, report.targets)
    is_right = (predictions == report.targets).reshape(len(predictions), -1).all(1)
    handed_over = coverage(metrics.confidences(report.rules, report.logits, report.threshold), is_right)
    return sections | {
        "coverage": handed_over,
        "coverage_chart": charts.accuracy_by_coverage(handed_over),
        "class_scores": classes.class_scores(predictions, report.targets, len(report.labels)),
        "matrix": matrix,
        "shades": heatmap.shades(matrix),
        "heatmap": heatmap.heatmap(matrix, report.labels) if many else None,
        "calibration_error": bins.error,
        "reliability": charts.reliability(bins),
    }
