"""Whether a model is fit to use, and for what. The bounds here are the report's opinion, for tasks such as routing."""

import enum
import math
from collections.abc import Mapping
from typing import Any

from xltune.report.classes import ClassScore
from xltune.report.contents import Report
from xltune.scoring.cut_offs import CutOff

UNMEASURED = "Its accuracy is not known yet"  # the verdict on a model that has no rows to be scored on
FEWEST_ROWS = 30  # to judge a model by
FEWEST_CLASS_ROWS = 5  # and a class
_READY_ACCURACY, _READY_FOR_RARE_CLASS = 0.9, 0.8
# A target is advised if it leaves the model at least this share of the rows. The first that does is taken.
_WORTHWHILE = {0.95: 0.5, 0.9: 0.25}
_LONGEST_SHORTLIST = 0.6  # as a share of the rows, against the share of the class that it finds
# The share of a guess's mistakes that a model must avoid, to be worth asking and to be relied on for a number.
_HELPFUL, _HELPFUL_FOR_NUMBERS, _READY_FOR_NUMBERS = 1 / 3, 0.15, 0.5
_WEAK_F1, _WEAK_GAP = 0.75, 0.15
_TELLING_LEAK = 0.02  # the fall of the score without it


class Grade(enum.Enum):
    """A verdict, and the class of the style sheet that colours it."""

    UNTESTED = "Too few rows to tell how good it is", "quiet"
    LEAKING = "Do not trust this score yet", "wrong"
    UNFIT = "Do not use this model yet", "wrong"
    SUGGESTS = "Use it only to suggest answers to a person", "partly"
    SHORTLISTS = "Use it only to shortlist rows for a person", "partly"
    SURE_ROWS = "Use it for the rows that it is sure of", "good"
    READY = "Ready to use", "good"

    def __init__(self, title: str, colour: str) -> None:
        self.title, self.colour = title, colour


def grade(report: Report) -> Grade:
    if report.rows < FEWEST_ROWS or (report.rare_class and report.rare_class.examples < FEWEST_CLASS_ROWS):
        return Grade.UNTESTED
    if not math.isfinite(report.compared_score):
        return Grade.UNTESTED if report.labels and report.guess.scores.get("eval_accuracy") == 1 else Grade.UNFIT
    if flattering_leak(report):
        return Grade.LEAKING
    if rare := report.rare_class:
        if min(rare.recall or 0, rare.precision or 0) >= _READY_FOR_RARE_CLASS:
            return Grade.READY
        return Grade.SHORTLISTS if _has_useful_shortlist(report) else Grade.UNFIT
    if report.guess.scores.get("eval_accuracy") == 1:  # the rows all have one label
        return Grade.UNTESTED
    if not report.guess.loses:
        return Grade.UNFIT
    if not report.labels:
        avoided = 1 - report.compared_score / report.guess.scores[report.compared_by]
        return Grade.READY if avoided >= _READY_FOR_NUMBERS else _suggests_if(avoided >= _HELPFUL_FOR_NUMBERS)
    if report.rule.review_label is not None:
        return Grade.SHORTLISTS if _has_useful_shortlist(report) else Grade.UNFIT
    if report.intervals["eval_accuracy"][0] >= _READY_ACCURACY and not weak_classes(report):
        return Grade.READY
    if advised_target(report):
        return Grade.SURE_ROWS
    guessed = report.guess.scores.get(report.compared_by, 0.0)
    return _suggests_if(report.compared_score - guessed >= _HELPFUL * (1 - guessed))


def advised_target(report: Report) -> tuple[float, CutOff] | None:
    """The `--target_accuracy` that is worth setting, and its cut-off."""
    offered = report.coverage.advice if report.coverage else {}
    found = ((target, offered.get(target), least) for target, least in _WORTHWHILE.items())
    return next(((target, cut) for target, cut, least in found if cut and cut.coverage >= least), None)


def weak_classes(report: Report) -> list[ClassScore]:
    """Those that are poor, or far behind the rest. The weakest is first."""
    judged = [one for one in report.class_scores if one.examples >= FEWEST_CLASS_ROWS]
    usual = sum((one.f1 or 0) * one.examples for one in judged) / (sum(one.examples for one in judged) or 1)
    weak = (one for one in judged if (one.f1 or 0) < max(_WEAK_F1, usual - _WEAK_GAP))
    return sorted(weak, key=lambda one: one.f1 or 0)


def flattering_leak(report: Report) -> Mapping[str, Any] | None:
    """The first leak that this very score has gained from."""

    def flatters(leak: Mapping[str, Any]) -> bool:
        if leak["kind"] == "column":
            return leak["column"] in report.feature_columns
        is_in_score = leak["kind"] == "name" or report.is_split_from_table
        return is_in_score and (leak["score"] or 0) - (leak["score_without"] or 0) >= _TELLING_LEAK

    return next(filter(flatters, report.findings.get("leaks", ())), None)


def _has_useful_shortlist(report: Report) -> bool:
    if "eval_recall" in report.results:
        return report.results["eval_review_share"] <= _LONGEST_SHORTLIST * report.results["eval_recall"]
    return bool(report.shortlist and report.shortlist.read <= _LONGEST_SHORTLIST * report.shortlist.found)


def _suggests_if(is_helpful: bool) -> Grade:
    return Grade.SUGGESTS if is_helpful else Grade.UNFIT
