"""Gathers the analyses and fills in the template."""

import base64
import functools
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from xltune.report import charts, first_screen, grading, lengths, mistakes, wording
from xltune.report.commands import Commands
from xltune.report.contents import Report
from xltune.report.next_step import label_on_the_page, next_step
from xltune.report.reliability import calibration
from xltune.scoring import figures, sentences
from xltune.scoring.guessing import guessing_scores
from xltune.scoring.verdict import Contender, was_still_learning
from xltune.settings.metric_names import lower_is_better
from xltune.settings.parsing import command

_MAX_MATRIX_CLASSES = 7


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xltune.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    of_figures = (figures.number, figures.quantity, figures.percent, figures.whole_percent, figures.count)
    of_words = (wording.clip, wording.marked, wording.capitalised, command)
    explaining = (wording.simple_method, wording.what_it_does, wording.metric_meaning)
    environment.filters.update({one.__name__: one for one in (*of_figures, *of_words, *explaining)})
    return environment


def _filled(template: str, **values: Any) -> str:
    """A whole page, which runs no script and requests nothing."""
    sheets = (resources.files("xltune.predictor") / "page.css", resources.files("xltune.report") / "style.css")
    style = "".join(sheet.read_text(encoding="utf-8") for sheet in sheets)
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    page = _environment().get_template(template).render(style=style, style_hash=style_hash, **values)
    # A file name that is not valid UTF-8 reaches Python as lone surrogates, which could not be written out.
    return page.encode("utf-8", "replace").decode()


def render(report: Report) -> str:
    """The page of a model that was scored."""
    grade = grading.grade(report)
    return _filled(
        "page.html",
        report=report,
        title=report.title,
        grade=grade,
        reason=first_screen.reason(report, grade),
        step=next_step(report, grade),
        headline=first_screen.headline(report),
        questions=first_screen.questions(report),
        caption_of_bars=first_screen.caption_of_bars(report),
        guess_title=first_screen.guess_title(report),
        weak=[one.index for one in grading.weak_classes(report)],
        of_columns=sentences.of_columns(report.results.get("worth", {})),
        trade_offs=_trade_offs(report.comparison, report.metric),
        **_score_sections(report),
        **_training_section(report),
        **_example_sections(report),
    )


def render_unmeasured(title: str, labelling: Mapping[str, Any], commands: Commands) -> str:
    """The page of a model from names, which has no rows to be scored on."""
    heading, step = grading.UNMEASURED, label_on_the_page(commands)
    return _filled("unmeasured.html", title=title, heading=heading, step=step, labelling=labelling)


def _trade_offs(models: Sequence[Contender], metric: str) -> list[tuple[str, charts.Chart]]:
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
        (title, charts.trade_off(names, values, scores, is_share=wording.is_share(metric)))
        for title, values in costs.items()
        if values and all(values)
    ]


def _score_sections(report: Report) -> dict[str, Any]:
    """The sections that follow from the recorded results."""
    names = dict.fromkeys((report.metric, *report.rules.metric_names(len(report.outcome.task.labels)), "eval_loss"))
    return {
        "metrics": [name for name in names if math.isfinite(report.results.get(name, math.nan))],
        "metric_title": lambda name: wording.metric_title(name, report.outcome),
        "score": lambda value, name: wording.score(value, name, report.spread),
        "guessed": guessing_scores(report.outcome),
        "is_compared": math.isfinite(report.compared_score),
        "lower_is_better": lower_is_better(report.compared_by),
    }


def _training_section(report: Report) -> dict[str, Any]:
    """A checkpoint that was scored in training lacks whatever finished the model, such as n-grams and calibration.

    So those scores are drawn only if they lead to the very figures that the rest of the page has.
    """
    step, results = report.results.get("global_step"), report.results
    own = next((scores for at, scores in report.dev_history if at == step), {})
    names = [name for name in own if name.startswith("eval_") and name in results]
    is_same = bool(names) and all(math.isclose(own[name], results[name], rel_tol=1e-4) for name in names)

    def history(name: str) -> list[tuple[int, float]]:
        return [(at, scores[name]) for at, scores in report.dev_history if is_same and name in scores]

    return {
        "checkpoint": step,
        "loss_chart": charts.curves({"Training": report.train_loss, "Scored rows": history("eval_loss")}, step),
        "score_chart": charts.curves(
            {"Scored rows": history(report.compared_by)}, step, is_share=wording.is_share(report.compared_by)
        ),
        "was_still_learning": was_still_learning(report.train_loss),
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
    """A matrix of a few classes can be read at a glance. For more, the most confused pairs say more."""
    known = report.outcome.at(report.outcome.is_known)
    bins = calibration(report.rules, known.logits, known.targets)
    has_matrix = len(report.labels) <= _MAX_MATRIX_CLASSES and not report.has_several_labels_a_row
    return {
        "matrix": report.confusion.matrix() if has_matrix else None,
        "pairs": [] if has_matrix else mistakes.confused_pairs(report),
        "calibration_error": bins.error,
        "reliability": charts.reliability(bins),
    }


# The sections that a kind of task may name.
_SECTIONS: dict[str, Callable[[Report], dict[str, Any]]] = {
    "classes": _classes,
    "handover": lambda report: {"coverage_chart": report.coverage and charts.accuracy_by_coverage(report.coverage)},
    "scatter": lambda report: {"scatter": charts.scatter(report.outcome.targets, report.outcome.decisions)},
}
