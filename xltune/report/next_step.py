"""The one thing to do next. The report opens with it, and a run ends with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xltune.report import grading
from xltune.report.commands import Commands
from xltune.report.contents import Report
from xltune.report.grading import Grade
from xltune.report.wording import quoted
from xltune.scoring.figures import whole_percent
from xltune.scoring.verdict import was_still_learning

_MORE_TIME = 4  # times the budget
_STRONG_DOUBT = 0.9


@dataclass(frozen=True)
class Step:
    sentence: str
    command: str  # empty if there is none, as for a table that was given as a DataFrame

    def as_lines(self) -> list[str]:
        """For the terminal."""
        return [f"Next: {self.sentence}", *([f"  {self.command}"] if self.command else [])]


def next_step(report: Report, grade: Grade) -> Step:
    """The first that applies."""
    return next(_steps(report, grade), None) or _label_more(report)


def label_on_the_page(commands: Commands) -> Step:
    """For a run that has unlabelled texts."""
    sentence = "Label about 100 texts on the labelling page. When you stop, it says how to train on them."
    return Step(sentence, commands.on_run(do_annotate=True))


def _steps(report: Report, grade: Grade) -> Iterator[Step]:
    """First what makes the score true, then what is cheap and sure to help, and then use or more work."""
    commands, is_usable = report.commands, grade in (Grade.READY, Grade.SURE_ROWS, Grade.SHORTLISTS)
    if grade is Grade.UNTESTED:
        return
    if leak := grading.flattering_leak(report):
        yield _without_leak(report, leak)
    if any(one.wins for one in report.baselines):
        yield _with_better_training(commands, "A simple method does better.")
    if not is_usable and was_still_learning(report.train_loss):
        yield _with_better_training(commands, "It was still learning when it stopped.")
    has_goal = report.rule.min_confidence is not None or report.rule.review_label is not None
    if any(one.score >= _STRONG_DOUBT for one in report.suspects or ()) and not (is_usable and has_goal):
        yield Step(
            "Correct the wrong labels at the top of suspect_labels.csv in your table, and train again.",
            commands.again(),
        )
    if is_usable:
        yield from _into_use(report, grade, has_goal=has_goal)
        return
    if helpful := report.findings.get("helpful_columns"):
        sentence = "Train it again with the table's other columns, if they are known before the label is."
        yield Step(sentence, commands.again(feature_columns=helpful["columns"]))
    would_grow = report.growth and report.growth.is_large
    if report.suspects is None and commands.training and not would_grow and not report.rare_class:
        yield Step(
            "The labels may not follow from the texts. List those that look wrong, and read them.",
            commands.on_run(do_audit=True),
        )


def _with_better_training(commands: Commands, cause: str) -> Step:
    if commands.time_budget is None:
        return Step(f"{cause} Train it again with --auto, or for more steps.", commands.again())
    more = round(_MORE_TIME * commands.time_budget)
    return Step(f"{cause} Train it again with more time.", commands.again(time_budget=more))


def _into_use(report: Report, grade: Grade, *, has_goal: bool) -> Iterator[Step]:
    commands, answers_nothing = report.commands, report.results.get("eval_review_share") == 1
    if (
        commands.folders
        and grade is Grade.SHORTLISTS
        and report.rule.review_label is None
        and (offer := report.shortlist)
    ):
        sentence = f"Set it to flag enough rows to catch {offer.target:.0%} of the {quoted(offer.label)} ones."
        yield Step(sentence, commands.on_run(positive_label=offer.label, target_recall=offer.target))
    may_get_target = commands.folders and not report.rare_class and (answers_nothing or not has_goal)
    if may_get_target and (advised := grading.advised_target(report)):
        target, cut = advised
        if cut.confidence or answers_nothing:
            sentence = f"Set it to leave the {whole_percent(1 - cut.coverage)} that it is least sure of to a person."
            yield Step(sentence, commands.on_run(target_accuracy=target))
    sentence = "Give it new texts. To put it behind a server, use --do_export."
    yield Step(sentence, commands.on_run(predict_file="new.csv", do_predict=True))


def _without_leak(report: Report, leak: Mapping[str, Any]) -> Step:
    column, again = leak["column"], report.commands.again
    if leak["kind"] == "group":
        return Step(f"Score it on rows with a new {quoted(column)}.", again(group_column=column))
    if leak["kind"] == "time":
        return Step("Score it on the latest rows.", again(time_column=column))
    if leak["kind"] == "column":
        others = [name for name in report.feature_columns if name != column]
        return Step(f"Train it again without {quoted(column)}.", again(feature_columns=others or None))
    return Step("Remove the labels' names from the texts in your table, and train again.", again())


def _label_more(report: Report) -> Step:
    if report.labelling:
        return label_on_the_page(report.commands)
    weak, rare = grading.weak_classes(report), report.rare_class
    is_few_among_many = weak and 2 * len(weak) <= len(report.labels)
    wanted = rare or (weak[0] if is_few_among_many else None)
    above_all = f", above all of {quoted(report.labels[wanted.index])}" if wanted else ""
    return Step(f"Add more labelled rows to your table{above_all}, and train again.", report.commands.again())
