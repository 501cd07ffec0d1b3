"""The report's opening: what someone who owns the texts asks of a model, answered in plain sentences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xltune.report import grading, wording
from xltune.report.classes import ClassScore
from xltune.report.contents import Report
from xltune.report.grading import Grade
from xltune.report.wording import joined, quoted
from xltune.scoring import sentences
from xltune.scoring.figures import count, percent, quantity, whole_percent
from xltune.scoring.verdict import Baseline
from xltune.settings.metric_names import lower_is_better

_NAMED_CLASSES = 3
_SIGNS_OF_LEAKS = {
    "group": "Rows with the same {} are among both the rows that it learnt and those that tested it.",
    "time": "The labels change with {}, and it does worse on the latest rows.",
    "name": "Many texts in {} have their own label written in them.",
    "column": "It reads the column {}, which gives the label away.",
}


@dataclass(frozen=True)
class Headline:
    figure: str
    caption: str


def headline(report: Report) -> Headline:
    if rare := report.rare_class:
        return Headline(
            whole_percent(rare.recall or 0),
            f"of the {quoted(report.labels[rare.index])} rows are found, as it is set now",
        )
    if not report.labels:
        return Headline(_score(report, "eval_mae"), "is its typical error")
    whose = "rows get exactly the right labels" if report.has_several_labels_a_row else "answers are right"
    return Headline(_score(report, "eval_accuracy"), f"of the {whose}")


def reason(report: Report, grade: Grade) -> str:
    """Why the model has that grade."""
    rare = report.rare_class
    if grade is Grade.UNTESTED:
        if report.rows < grading.FEWEST_ROWS:
            return f"It was scored on only {count(report.rows, 'row')}, so the figures here could be far off."
        return "Nearly all of the scored rows have the same label, so they cannot show whether it finds the others."
    if leak := grading.flattering_leak(report):
        return f"{_SIGNS_OF_LEAKS[leak['kind']].format(quoted(leak['column']))} So it may do worse on new texts."
    if rare and grade is not Grade.READY:
        name, can = quoted(report.labels[rare.index]), "can" if grade is Grade.SHORTLISTS else "cannot even"
        return (
            f"It is not reliable enough to pick the {name} rows by itself. It {can} spare a person much of the reading."
        )
    if grade is Grade.UNFIT:
        return f"It is {'little' if report.guess.loses else 'no'} better than {_guessing(report)}."
    if not report.labels:
        if grade is Grade.READY:
            return f"That is, if an error of about {_score(report, 'eval_mae')} is small enough for your purpose."
        return f"It is better than {_guessing(report)}, but its errors are still large."
    if grade is Grade.SUGGESTS:
        return "It is far better than guessing, but is wrong too often to decide by itself."
    if grade is Grade.SHORTLISTS:
        return f"It is set to find the {quoted(str(report.rule.review_label))} rows, at the cost of false alarms."
    if grade is Grade.SURE_ROWS:
        return "It can answer those by itself, and knows which rows to leave to a person."
    return "It is right on nearly all rows, and no class is weak." if not rare else "It finds most of the rare class."


def questions(report: Report) -> dict[str, str]:
    """Each that applies, with its answer."""
    found = {
        "How often is it right?" if report.labels else "How far off is it?": _how_right(report),
        "Does it beat simple methods?": _against_simple_methods(report),
        "How much can be automated?": _automated(report),
        f"Which {report.rules.label_nouns[1]} are weak?": _weak(report),
        "Would more labels help?": _more_labels(report),
    }
    return {question: answer for question, answer in found.items() if answer}


def caption_of_bars(report: Report) -> str:
    """What the model is compared by, without a term that only the details explain."""
    metric = report.compared_by
    if metric == "eval_f1":
        return f"A score for finding {quoted(report.labels[report.outcome.positive])} without false alarms"
    plain = {
        "eval_macro_f1": "A score in which small classes count equally",
        "eval_micro_f1": "A score over all labels",
    }
    title = plain.get(metric) or wording.metric_title(metric, report.outcome)
    return f"{title}: shorter is better" if lower_is_better(metric) else title


def guess_title(report: Report) -> str:
    return wording.capitalised(_guessing(report))


def _score(report: Report, name: str, value: float | None = None) -> str:
    return wording.score(report.results.get(name) if value is None else value, name, report.spread)


def _expected(report: Report, name: str) -> str:
    if not (ends := report.intervals.get(name)):
        return ""
    return f" On new texts like these, expect {_score(report, name, ends[0])} to {_score(report, name, ends[1])}."


def _guessing(report: Report) -> str:
    if not report.labels:
        return "always answering the average"
    if report.has_several_labels_a_row:
        return "always giving the usual labels"
    usual = max(report.class_scores[: len(report.outcome.task.labels)], key=lambda one: one.examples)
    return f"always answering {quoted(report.labels[usual.index])}"


def _how_right(report: Report) -> str:
    tested, accuracy = f"{count(report.rows, 'row')} kept aside for testing", "eval_accuracy"
    if not report.labels:
        low, high = (quantity(float(end), report.spread) for end in np.quantile(report.outcome.targets, [0, 1]))
        error = _score(report, "eval_mae")
        return (
            f"By {error} on average, on {tested}.{_expected(report, 'eval_mae')} The labels run from {low} to {high}."
        )
    if rare := report.rare_class:
        name, found = quoted(report.labels[rare.index]), round((rare.recall or 0) * rare.examples)
        said = [f"It found {found:,} of the {rare.examples:,} {name} rows."]
        if rare.precision is not None:
            said.append(f"When it says {name}, it is right {whole_percent(rare.precision)} of the time.")
        guessed = f"{_guessing(report)} gets {percent(report.guess.scores[accuracy])}"
        return " ".join([*said, f"Its accuracy of {_score(report, accuracy)} says little, since {guessed}."])
    if report.has_several_labels_a_row:
        labels = report.confusion.found
        hits, missed, spurious = labels.hits.sum(), labels.missed.sum(), labels.spurious.sum()
        finds = f"It finds {whole_percent(hits / (hits + missed))} of the labels that apply. " if hits + missed else ""
        given = (
            f"Of those that it gives, {whole_percent(hits / (hits + spurious))} are right. " if hits + spurious else ""
        )
        return f"{finds}{given}Every label was right on {_score(report, accuracy)} of {tested}."
    return f"On {_score(report, accuracy)} of {tested}.{_expected(report, accuracy)}"


def _against_simple_methods(report: Report) -> str:
    if not math.isfinite(report.compared_score):
        return ""

    def names(found: Sequence[Baseline]) -> str:
        return joined([_guessing(report) if one is report.guess else wording.simple_method(one.name) for one in found])

    # A guess is worth naming only if nothing better is beaten, or if it is not beaten itself.
    is_guess_named = not (report.baselines and report.guess.loses)
    rivals = [*report.baselines, *[report.guess] * is_guess_named]
    better, worse = [one for one in rivals if one.wins], [one for one in rivals if one.loses]
    level = [one for one in rivals if not (one.wins or one.loses)]
    forms = {"is clearly worse than {}": better, "is clearly better than {}": worse}
    forms["is level with {}, as far as these rows can tell"] = level
    parts = [form.format(names(found)) for form, found in forms.items() if found]
    verdict = "No" if better or not worse else "Partly" if level else "Yes"
    at_least = "" if worse or is_guess_named else f" It does beat {_guessing(report)}."
    return f"{verdict}. {'Without its rule, it' if report.without_rule else 'It'} {', and '.join(parts)}.{at_least}"


def _automated(report: Report) -> str:
    if as_set := sentences.handing_over(report.results, report.decider):
        return as_set
    if report.rare_class:
        if not (offer := report.shortlist):
            return ""
        return (
            f"Set to flag more, it leaves a person {whole_percent(offer.read)} of the rows to read. Those hold about "
            f"{offer.target:.0%} of the {quoted(offer.label)} rows, or more."
        )
    if not report.coverage:
        return ""
    offered = [(target, cut) for target, cut in report.coverage.advice.items() if cut]
    if not offered:
        return (
            f"Nothing yet. Even its surest answers cannot be counted on to be {min(report.coverage.advice):.0%} right."
        )
    target, cut = grading.advised_target(report) or offered[0]
    rest = f" A person gets the other {whole_percent(1 - cut.coverage)}." if cut.coverage < 1 else ""
    return (
        f"It can answer {whole_percent(cut.coverage)} of the rows at an accuracy of about {target:.0%} or more.{rest}"
    )


def _weak(report: Report) -> str:
    judged = [one for one in report.class_scores if one.examples >= grading.FEWEST_CLASS_ROWS]
    if report.rare_class or not judged:
        return ""
    weak, small = grading.weak_classes(report), len(report.class_scores) - len(judged)
    unjudged = f" Another {small:,} had too few rows to judge." if small else ""
    if not weak:
        lowest = min(judged, key=lambda one: one.f1 or 0)
        return ("None." if lowest.f1 == 1 else f"None. The lowest is {_fault(report, lowest)}.") + unjudged
    named = weak[:_NAMED_CLASSES]
    faults = joined([_fault(report, one) for one in named])
    if len(weak) == len(named):
        return f"{faults}.{unjudged}"
    how_many = "All" if len(weak) == len(judged) else f"{len(weak):,} of"
    return f"{how_many} {len(judged):,}. The weakest are {faults}.{unjudged}"


def _fault(report: Report, one: ClassScore) -> str:
    """A class, and whichever of its two figures is the worse."""
    name = quoted(report.labels[one.index])
    if one.precision is not None and one.precision < (one.recall or 0):
        return f"{name} ({whole_percent(one.precision)} right when given)"
    return f"{name} ({whole_percent(one.recall or 0)} found)"


def _more_labels(report: Report) -> str:
    if not (growth := report.growth):
        return ""
    twice = f"Twice the labelled rows, {2 * growth.rows:,} in place of {growth.rows:,},"
    if not growth.is_noticeable:
        return f"Hardly. {twice} would probably change little."
    verdict = "Yes" if growth.is_large else "A little"
    if not wording.is_share(growth.metric):
        title = wording.metric_title(growth.metric, report.outcome).lower()
        return f"{verdict}. {twice} would bring the {title} to roughly {_score(report, growth.metric, growth.then)}."
    points = count(round(100 * (growth.then - growth.now)), "point")
    title = "the accuracy" if growth.metric == "eval_accuracy" else "its score"
    return f"{verdict}. {twice} would add roughly {points} to {title}."
