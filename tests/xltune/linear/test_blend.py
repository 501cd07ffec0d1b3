"""Labels are drawn from known probabilities, which calibration has to find again."""

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LinearRegression
from sklearn.metrics import f1_score

from xltune.linear.blend import fit_blend
from xltune.linear.calibration import calibrate
from xltune.predictor.kinds import kind_named
from xltune.processors import Task

RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.normal(0, 1.5, (2, 6000, 4))


def drawn(logits):
    return (logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize(("encoder", "ngrams"), [(0.4, 0.0), (1.2, 0.5), (0.0, 1.5)])
def test_the_true_weights_are_found(encoder, ngrams):
    blend = fit_blend(kind_named("classification"), FIRST, SECOND, drawn(encoder * FIRST + ngrams * SECOND))
    assert (blend.encoder, blend.ngrams, blend.offset) == pytest.approx((encoder, ngrams, 0), abs=0.06)
    assert (blend.encoder == 0) == (encoder == 0)  # the n-grams then stand alone


def test_ngrams_that_mislead_are_left_out():
    assert fit_blend(kind_named("classification"), FIRST[:100], -FIRST[:100], drawn(FIRST[:100])).ngrams == 0


def test_a_few_rows_that_are_all_right_do_not_make_the_model_certain():
    assert 1 < fit_blend(kind_named("classification"), FIRST[:10], None, FIRST[:10].argmax(1)).encoder < 3


def test_scores_are_blended_as_least_squares_would():
    truth = RNG.normal(1000, 50, 3000)
    first, second = (truth[:, None] + RNG.normal(30, spread, (3000, 1)) for spread in (10, 20))
    blend = fit_blend(kind_named("regression"), first, second, truth)
    best = LinearRegression().fit(both := np.hstack([first, second]), truth)
    np.testing.assert_allclose(blend.logits(first, second)[:, 0], best.predict(both), atol=0.5)


def test_thresholds_raise_micro_f1_on_other_rows_and_a_rare_label_shares_one():
    truth = FIRST + np.array([-2, -2, -2, -9])
    targets = (RNG.random(truth.shape) < special.expit(truth)).astype(int)
    stated = truth + np.array([-1.2, 0, 1.2, 0])
    thresholds = np.array(kind_named("multilabel").fit_thresholds(stated[:3000], targets[:3000], "eval_micro_f1"))
    assert thresholds[0] < thresholds[1] - 0.6 < thresholds[2] - 1.2
    assert thresholds[0] < thresholds[3] < thresholds[2]
    before, after = (f1_score(targets[3000:], stated[3000:] > cut, average="micro") for cut in (0, thresholds))
    assert after > before + 0.02


def test_a_rare_class_gets_a_head_start_for_f1_and_none_for_accuracy():
    kind, logits = kind_named("classification"), FIRST + np.array([3, 0, -1, -2])
    targets = drawn(logits)
    assert kind.fit_thresholds(logits, targets, "eval_accuracy") == ()
    thresholds = np.array(kind.fit_thresholds(logits[:3000], targets[:3000], "eval_macro_f1"))
    before, after = (
        f1_score(targets[3000:], (logits[3000:] - cut).argmax(1), average="macro") for cut in (0, thresholds)
    )
    assert after > before + 0.005


def test_a_rows_own_label_has_no_say_in_the_outputs_that_it_is_scored_by():
    task, targets = (
        Task.of_kind("custom", "classification", tuple("abcd"), pairs=False),
        drawn(FIRST[:40] + SECOND[:40]),
    )
    changed = np.where(np.arange(40) == 7, FIRST[7].argmin(), targets)
    before, after = (calibrate(task, FIRST[:40], SECOND[:40], labels, None) for labels in (targets, changed))
    assert before.blend != after.blend and (before.logits[7] == after.logits[7]).all()
