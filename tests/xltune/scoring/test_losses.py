import numpy as np
import pytest
from scipy.stats import binomtest

from xltune.processors import Task
from xltune.scoring.bootstrap import difference_interval
from xltune.scoring.losses import Pairs, losses, worse_classes
from xltune.scoring.outcome import Outcome


def judged(targets, first, second, classes, kind="classification", known=None):
    labels = tuple(f"c{number}" for number in range(classes))
    task, logits = Task.of_kind("custom", kind, labels, pairs=False), np.zeros((len(targets), max(1, classes)))
    before, after = (Outcome(task, logits, decisions, targets) for decisions in (first, second))
    return losses(before, after, difference_interval(before, after, task.metric)[1:], *(known or (labels, labels)))


def answers(rng, targets, classes, right=0.9):
    return np.where(rng.random(len(targets)) < right, targets, (targets + 1) % classes)


def test_the_sign_test_is_scipys():
    assert Pairs(50, 11, 3).chance(0) == pytest.approx(binomtest(3, 14, alternative="less").pvalue)
    assert Pairs(50, 11, 3).chance(0.05) == pytest.approx(binomtest(3, 12, alternative="less").pvalue)
    assert Pairs(50, 0, 0).chance(0.05) == 1


@pytest.mark.parametrize(("classes", "rows"), [(2, 900), (6, 80), (77, 40), (77, 10)])
def test_equal_models_seldom_lose_a_class_and_a_lost_class_is_named(classes, rows):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(20):
        right = rng.random((classes, 2, rows)) < 0.9
        alarms += bool(worse_classes({str(n): Pairs.of(*both) for n, both in enumerate(right)}))
    targets = np.arange(classes).repeat(rows)
    first, second = (answers(rng, targets, classes, 0.95) for _ in range(2))
    assert alarms <= 1 and not judged(targets, first, first, classes)
    found = judged(targets, first, np.where(second == 1, 0, second), classes)
    assert [one for one in found if "class" in one] == [found[-1]] and "'c1', it is right in 0.0%" in found[-1]


def test_a_gain_on_unknown_texts_does_not_hide_a_thin_loss_on_all_the_other_classes():
    rng, targets = np.random.default_rng(0), np.concatenate([np.arange(20).repeat(20), np.full(500, 20)])
    first = answers(rng, targets, 20) % 20
    second = np.where((targets == 20) | (np.arange(900) % 10 == 0), 20, first)
    labels = [f"c{number}" for number in range(21)]
    (found,) = judged(targets, first, second, 21, known=(labels[:20], labels))
    assert "classes that both models have" in found and "400 rows" in found


def test_a_label_that_is_gone_needs_no_test():
    targets = np.array([0, 0, 1, 2])
    found = judged(targets, targets, np.array([0, 0, 1, 0]), 3, known=(("c0", "c1", "c2"), ("c0", "c1")))
    assert found == ["It no longer has the label 'c2'."]


def test_one_label_of_several_and_scores_that_are_all_too_high():
    rng = np.random.default_rng(0)
    tags = (rng.random((400, 30)) < 0.1).astype(np.int32)
    assert "'c0'" in judged(tags, tags, tags * (np.arange(30) > 0), 30, "multilabel")[-1]
    scores = rng.normal(size=400)
    first, second = (scores + rng.normal(size=400) / 3 for _ in range(2))
    assert not judged(scores, first, second, 0, "regression")
    assert [one[:23] for one in judged(scores, first, first + 1, 0, "regression")] == ["Its typical error grows"]
