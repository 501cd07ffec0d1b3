"""Guesses, the rows to label next and the estimate, on made-up vectors."""

import collections
import json

import numpy as np
import pytest
import scipy

from tests.support.pools import TOPICS, encode, inputs_of, topic_rows, whole_reader
from xltune.labelling import overview, refining, training_table
from xltune.labelling.answers import Answer
from xltune.labelling.class_names import in_words
from xltune.labelling.estimate import estimate
from xltune.labelling.learner import Learner
from xltune.labelling.next_rows import for_a_model, for_a_person
from xltune.labelling.sample_reader import SampleReader
from xltune.processors import Example, marks

ROWS = topic_rows(600)
TRUTH = dict(zip(ROWS.id, ROWS.label, strict=True))


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    pool = inputs_of(tmp_path_factory.mktemp("pool"), unlabeled_file=ROWS[["id", "text"]], labels=TOPICS).pool
    return pool, whole_reader(pool).sample(pool.classes)


def accuracy(learner, names=None):
    truths = (TRUTH[one.id] for one in learner.sample.examples)
    return np.mean([guess == (names or {}).get(one, one) for guess, one in zip(learner.guesses, truths, strict=True)])


def labelled(pool, sample, count, names=None):
    picks = for_a_person(Learner(sample, pool.answers), count)
    chosen = [(sample.examples[pick.row], pick.chosen_as) for pick in picks]
    return pool.with_answers(
        Answer(one, ((names or {}).get(TRUTH[one.id], TRUTH[one.id]),), how) for one, how in chosen
    )


def test_the_pool_makes_the_guesses_better_than_the_nearest_name(start):
    _, sample = start
    (texts,), (names,) = encode(sample.examples), encode([Example("", name) for name in TOPICS])
    nearest = scipy.spatial.distance.cdist(texts, names, "cosine").argmin(1)
    plain = np.mean([TOPICS[one] == TRUTH[example.id] for one, example in zip(nearest, sample.examples, strict=True)])
    assert accuracy(Learner(sample, {})) > max(plain, 0.8)


def test_a_name_that_attracts_everything_is_held_back():
    truth = np.arange(900) % 3
    logits = (4 * np.eye(3)[truth] + np.random.default_rng(0).normal(size=(900, 3)) + [6, 0, 0]).astype(np.float32)
    assert np.mean(logits.argmax(1) == truth) < 0.45
    found = refining.balanced(logits)
    assert np.mean(found.argmax(1) == truth) > 0.8
    np.testing.assert_allclose(found.sum(1), 1, rtol=1e-5)


def test_labels_overrule_names_that_mislead(start):
    pool, sample = start
    swapped = {"billing": "login", "login": "shipping", "shipping": "billing"}
    assert accuracy(Learner(sample, labelled(pool, sample, 80, swapped).answers), swapped) > 0.75


def test_a_class_without_a_labelled_row_is_still_guessed(start):
    pool, sample = start
    others = [one for one in sample.examples if TRUTH[one.id] != "shipping"][:100]
    learner = Learner(sample, pool.with_answers(Answer(one, (TRUTH[one.id],), marks.GUIDE) for one in others).answers)
    of_class = [
        guess for guess, one in zip(learner.guesses, sample.examples, strict=True) if TRUTH[one.id] == "shipping"
    ]
    assert of_class.count("shipping") > 0.65 * len(of_class)


def test_typical_rows_come_first_then_unsure_ones_and_every_fourth_is_random(start):
    _, sample = start
    learner = Learner(sample, {})
    picks = for_a_person(learner, 100)
    assert len({pick.row for pick in picks}) == 100
    assert [pick.chosen_as == "random" for pick in picks] == [False, False, False, True] * 25
    assert [pick.chosen_as for pick in picks if pick.chosen_as != "random"] == ["typical"] * 24 + ["unsure"] * 51
    sure = {
        how: np.mean([learner.probabilities[p.row].max() for p in picks if p.chosen_as == how])
        for how in ("unsure", "random")
    }
    assert sure["unsure"] < sure["random"] - 0.1
    assert "random" not in {pick.chosen_as for pick in for_a_model(learner, 100)}


def test_the_random_rows_do_not_depend_on_what_the_model_finds_hard(start):
    pool, sample = start
    taught = pool.with_answers(
        Answer(sample.examples[p.row], ("login",), p.chosen_as) for p in for_a_person(Learner(sample, {}), 3)
    )
    first, second = (for_a_person(Learner(sample, answers), 200) for answers in ({}, taught.answers))
    drawn = [[pick.row for pick in picks if pick.chosen_as == "random"][:40] for picks in (first, second)]
    assert drawn[0] == drawn[1]
    assert sorted(pick.row for pick in for_a_person(Learner(sample, {}), 10_000)) == [*range(600)]


def test_the_estimate_comes_from_random_rows_whose_labels_change_no_guess(start):
    pool, sample = start
    assert estimate(Learner(sample, {})).accuracy is None
    now = Learner(sample, labelled(pool, sample, 160).answers)
    found, tests = estimate(now), {row: one for row, one in now.answered.items() if one.chosen_as == "random"}
    hits = sum(now.guesses[row] == TRUTH[one.example.id] for row, one in tests.items())
    expected = scipy.stats.binomtest(hits, 40).proportion_ci(method="wilson")
    assert (found.rows, found.accuracy) == (40, hits / 40)
    assert found.interval == pytest.approx(expected, abs=1e-3)
    without = Learner(sample, {key: one for key, one in now.answers.items() if one.chosen_as != "random"})
    np.testing.assert_array_equal(without.probabilities, now.probabilities)
    assert "changed" in found.of_more_labels


def test_a_cluster_that_no_name_fits_is_shown(tmp_path):
    topics = ("billing", "login", "shipping", "refund", "jobs")
    rows = topic_rows(600, topics, strays=0)
    pool = inputs_of(tmp_path, unlabeled_file=rows[["text"]], labels=topics[:4]).pool
    groups = overview.overview(Learner(whole_reader(pool).sample(pool.classes), {}))
    assert sum(group.share for group in groups if group.label) == pytest.approx(1)
    assert all(group.texts[0].startswith(group.label or "jobs") for group in groups)
    assert sum(group.share for group in groups if not group.label) > 0.1


def test_the_training_table_marks_each_source_and_only_random_rows_of_a_person_test(start):
    pool, sample = start
    pool = labelled(pool, sample, 48)
    llm = [Answer(one, ("login",), marks.UNSURE, marks.LLM) for one in sample.examples]
    pool = pool.with_answers(llm[:100])
    table = training_table.with_guesses(pool, Learner(sample, pool.answers))
    assert all(row.answer.labels == (TRUTH[row.answer.example.id],) for row in table.rows if row.answer.by == "person")
    records = [*map(json.loads, table.json_lines())]
    testing = collections.Counter(
        (one["labelled_by"], one["chosen_as"]) for one in records if not marks.is_marked_to_teach(one)
    )
    assert testing == {("person", "random"): 12}
    assert table.testing_rows == 12 and table.sources["person"] == 48 and table.sources["llm"] > 50


def test_reading_stops_when_its_time_is_up_and_goes_on_later(start, monkeypatch):
    pool, sample = start
    clock = [0.0]

    def slow(examples):
        clock[0] += len(examples) / 10
        return encode(examples)

    monkeypatch.setattr("xltune.labelling.sample_reader._FIRST_CHARACTERS", 0)
    monkeypatch.setattr("xltune.labelling.sample_reader.time.monotonic", lambda: clock[0])
    reader = SampleReader(pool, slow)
    reader.read(600, 20)
    assert 168 <= reader.done <= 200
    reader.read(600, 1000)
    np.testing.assert_array_equal(reader.sample(pool.classes).space.texts, sample.space.texts)


@pytest.mark.parametrize(
    ("name", "about", "texts"),
    [
        ("card_arrival", "", ["card arrival"]),
        ("LostCard", "", ["lost card"]),
        ("7", "Late parcels", ["Late parcels"]),
        ("物流", "", ["物流"]),
    ],
)
def test_a_name_is_read_as_words(name, about, texts):
    assert in_words(name, about) == texts
