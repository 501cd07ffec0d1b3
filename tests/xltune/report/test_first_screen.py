"""The verdict, the answers and the next step, for models whose skill is known."""

import dataclasses
import shlex

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, precision_score, recall_score

from tests.support.browser import words
from tests.support.reports import RUN, classifier, held_out_of, outcome_of, report_of
from xltune.cli.command_line import read_flags
from xltune.predictor.decision import Decider, Rule
from xltune.report import Suspect, first_screen, render
from xltune.report.commands import Commands
from xltune.report.grading import Grade, grade
from xltune.report.next_step import next_step
from xltune.scoring import goals, offers, sentences
from xltune.scoring.verdict import Growth
from xltune.settings.groups import DecisionFlags
from xltune.settings.parsing import build_settings, check_request, parse_flags, with_auto_stages

EVEN, SKEWED = [1, 1, 1, 1], [30, 1]
AGAIN = "xltune --train_file=tickets.csv --output_dir=out --auto --overwrite"
PREDICT = "xltune --output_dir=out --predict_file=new.csv --do_predict"


def of_skill(skill, shares=EVEN, rows=400, **changes):
    return report_of("classification", *classifier(rows, shares, skill), **changes)


def leak(kind, without=0.6):
    return {"leaks": [{"kind": kind, "column": "sent by", "score": 0.9, "score_without": without, "message": ""}]}


def growth(now, then):
    return Growth(rows=400, metric="eval_accuracy", now=now, then=then)


def answers(report):
    return " ".join(first_screen.questions(report).values())


BETTER = {"TF-IDF": classifier(400, EVEN, 4, seed=1)[0]}
DOUBTED = [Suspect(id="1", texts=["a"], label="x", suggested="y", score=0.99)]
PLAIN_RUN = Commands.of([], {"output_dir": "out"}, RUN | {"learning_rate": 1.0, "init_checkpoint": "mine"})


@pytest.mark.parametrize(
    ("skill", "changes", "expected", "command"),
    [
        (5, {}, Grade.READY, PREDICT),
        (2.4, {}, Grade.SURE_ROWS, "xltune --output_dir=out --target_accuracy=0.95"),
        (2.4, {"rule": Rule(min_confidence=0.8)}, Grade.SURE_ROWS, PREDICT),
        (2.4, {"rule": Rule(min_confidence=2.0)}, Grade.SURE_ROWS, "xltune --output_dir=out --target_accuracy=0.95"),
        (2.4, {"suspects": DOUBTED}, Grade.SURE_ROWS, AGAIN),
        (2.4, {"rivals": BETTER}, Grade.SURE_ROWS, f"{AGAIN} --time_budget=960"),
        (2.4, {"rivals": BETTER, "commands": PLAIN_RUN}, Grade.SURE_ROWS, AGAIN),
        (1.1, {"growth": growth(0.55, 0.6)}, Grade.SUGGESTS, AGAIN),
        (0.3, {"growth": growth(0.3, 0.3)}, Grade.UNFIT, "xltune --output_dir=out --do_audit"),
        (0, {"findings": {"helpful_columns": {"columns": ["a", "b"]}}}, Grade.UNFIT, f"{AGAIN} --feature_columns=a,b"),
        (5, {"rows": 20}, Grade.UNTESTED, AGAIN),
        (5, {"shares": [1, 1e-9]}, Grade.UNTESTED, AGAIN),
        (5, {"findings": leak("group")}, Grade.LEAKING, f"{AGAIN} --group_column='sent by'"),
        (5, {"findings": leak("time")}, Grade.LEAKING, f"{AGAIN} --time_column='sent by'"),
        (5, {"findings": leak("group", 0.9)}, Grade.READY, PREDICT),
        (5, {"findings": leak("group"), "is_split_from_table": False}, Grade.READY, PREDICT),
        (5, {"findings": leak("column")}, Grade.READY, PREDICT),
        (
            5,
            {"findings": leak("column"), "feature_columns": ["a", "sent by"]},
            Grade.LEAKING,
            f"{AGAIN} --feature_columns=a",
        ),
        (0.2, {"shares": SKEWED, "rows": 900}, Grade.UNFIT, AGAIN),
        (
            1.4,
            {"shares": SKEWED, "rows": 900},
            Grade.SHORTLISTS,
            "xltune --output_dir=out --positive_label=class1 --target_recall=0.9",
        ),
        (4, {"shares": SKEWED, "rows": 900}, Grade.READY, PREDICT),
    ],
)
def test_a_model_gets_its_verdict_and_a_command_that_xltune_takes(skill, changes, expected, command):
    report = of_skill(skill, **changes)
    step = next_step(report, grade(report))
    assert (grade(report), step.command) == (expected, command)
    assert first_screen.reason(report, expected) and len(step.as_lines()) == 2
    check_request(build_settings(with_auto_stages(parse_flags(read_flags(shlex.split(step.command))))))


def test_a_table_that_no_command_can_name_gets_the_same_advice():
    report = of_skill(2.4, rivals=BETTER, commands=Commands.of([], {"output_dir": "out"}))
    (line,) = next_step(report, grade(report)).as_lines()
    assert "A simple method does better" in line


def test_a_high_accuracy_does_not_pass_for_finding_a_rare_class():
    logits, targets = classifier(900, SKEWED, 1.4)
    report, guesses = report_of("classification", logits, targets, ("no", "yes")), logits.argmax(1)
    assert report.results["eval_accuracy"] > 0.96
    assert first_screen.headline(report).figure == f"{recall_score(targets, guesses):.0%}"
    assert f"it is right {precision_score(targets, guesses):.0%} of the time" in answers(report)
    assert f"always answering “no” gets {np.mean(targets == 0):.1%}" in answers(report)
    assert "--target_accuracy" not in render(report)


@pytest.mark.parametrize(
    ("theirs", "answer"),
    [
        (0.5, "Yes. It is clearly better than word counting."),
        (2, "No. It is level with word counting, as far as these rows can tell. It does beat always answering"),
        (5, "No. It is clearly worse than word counting"),
    ],
)
def test_it_says_whether_the_simple_methods_are_beaten(theirs, answer):
    assert answer in answers(of_skill(2, rivals={"TF-IDF": classifier(400, EVEN, theirs, 1)[0]}))


def test_weak_classes_are_named_and_those_with_few_rows_are_not_judged():
    targets = np.repeat(range(4), [50, 50, 50, 2])
    guesses = np.where((targets == 1) & (np.arange(152) % 5 < 3), 0, np.minimum(targets, 2))
    found = answers(report_of("classification", np.eye(4)[guesses], targets))
    assert "“class1” (40% found). Another 1 had too few rows to judge." in found


def test_a_regression_has_its_typical_error_beside_that_of_simple_methods():
    random = np.random.default_rng(0)
    prices = random.normal(200_000, 50_000, 300).astype(np.float32)
    ours, theirs = (prices[:, None] + random.normal(0, spread, (300, 1)) for spread in (10_000, 30_000))
    doubted = Suspect(id="1", texts=["a"], label="250000", suggested="123456.78", score=0.7)
    report = report_of("regression", ours, prices, rivals={"TF-IDF": theirs}, suspects=[doubted])
    assert "Labelled 250,000 Suggested 123,500" in words(render(report))
    errors = [round(mean_absolute_error(prices, one), -2) for one in (ours, theirs, 0 * prices + prices.mean())]
    assert grade(report) is Grade.READY
    assert "This model {:,.0f} Word counting {:,.0f} Always answering the average {:,.0f}".format(*errors) in words(
        render(report)
    )


def test_several_labels_are_counted_one_by_one(outputs):
    logits, targets = outputs("multilabel", 300, 4)
    found, precision = (score(targets, logits > 0, average="micro") for score in (recall_score, precision_score))
    said = answers(report_of("multilabel", logits, targets))
    assert f"It finds {found:.0%} of the labels that apply. Of those that it gives, {precision:.0%} are right." in said


@pytest.mark.parametrize(("then", "answer"), [(0.802, "Hardly."), (0.81, "A little."), (0.84, "roughly 4 points")])
def test_the_gain_from_twice_the_labels_is_put_in_words(then, answer):
    assert answer in answers(of_skill(2, growth=growth(0.8, then)))


@pytest.mark.parametrize("seed", range(6))
def test_what_is_offered_is_what_the_goal_then_gives(seed):
    outcome = outcome_of("classification", *classifier(300, [6, 1], 0.8 + 0.3 * seed, seed))
    held = held_out_of(outcome, np.random.default_rng(seed).random(300))
    plain = Decider(kind=outcome.kind, labels=outcome.task.labels)
    for target, cut in offers.accuracy_offers(plain, held).advice.items():
        picked = goals.pick_rule(DecisionFlags(target_accuracy=target), outcome.task, (), held)
        given = sentences.of_rule(held, dataclasses.replace(plain, rule=picked.rule))
        assert bool(picked.unmet) == (cut is None)
        if cut:
            assert (1 - given["eval_review_share"], given["eval_answered_accuracy"]) == pytest.approx(
                (cut.coverage, cut.accuracy)
            )
    offer, margins = offers.shortlist(outcome, held_out_of(outcome), ()), outcome.logits[:, 1] - outcome.logits[:, 0]
    read = np.argsort(-margins)[: round(300 * offer.read)]
    assert (
        outcome.targets[read].sum() / outcome.targets.sum() == pytest.approx(offer.found)
        and offer.found >= offer.target
    )


@pytest.mark.parametrize("skill", [0.4, 0.9, 1.4, 2, 3])
def test_no_accuracy_is_shown_at_a_cut_off_that_is_not_on_offer(skill):
    report = of_skill(skill, rows=80)
    page = render(report).partition("Leaving unsure rows")[2].partition("</section>")[0]
    refused = [target for target, cut in report.coverage.advice.items() if not cut]
    assert page.count("cannot support") == (len(refused) if "<table>" in page else 0)
    assert max(cut.assured for cut in report.coverage.curve) < min(refused)
    assert ("<table>" in page) != ("Nothing yet" in answers(report))


def test_training_again_keeps_the_users_flags_and_leaves_the_rest_to_be_chosen_anew(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chosen = {"init_checkpoint": "hub/model", "valid_fraction": 0.0, "learning_rate": 1e-4}
    own = {"train_file": [str(tmp_path / "my a.csv"), "/b.csv"], "label_column": "team", "target_accuracy": 0.9}
    commands = Commands.of([], {"output_dir": "out"}, chosen | own, {"chosen": chosen, "time_budget": 60.0})
    assert commands.again() == (
        "xltune --train_file='my a.csv' --train_file=/b.csv --label_column=team --target_accuracy=0.9 --output_dir=out "
        "--auto --overwrite --time_budget=60"
    )
    assert not Commands.of([], {"output_dir": "out"}, {"train_records": "a", "task_name": "cola"}).again()
