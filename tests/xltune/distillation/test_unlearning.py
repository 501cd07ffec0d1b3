import numpy as np
import pytest

from tests.support.reports import classifier
from xltune.distillation.unlearning import without_learnt_part
from xltune.predictor.kinds import kind_named


@pytest.mark.parametrize("rubbed_off", [0, 0.3, 0.8])
def test_a_student_is_scored_as_if_its_teacher_had_not_learnt_the_rows(rubbed_off):
    of_folds, targets = classifier(600, [1] * 5, 1.5)
    gain = 3 * (np.eye(5)[targets] - kind_named("classification").probabilities(of_folds))
    clean = 0.8 * of_folds + np.random.default_rng(1).normal(size=of_folds.shape)
    student = clean + rubbed_off * gain
    found = without_learnt_part(kind_named("classification"), student, of_folds, of_folds + gain)
    true, flattered, scored = (np.mean(logits.argmax(1) == targets) for logits in (clean, student, found))
    assert flattered - true >= 0.15 * rubbed_off and scored == pytest.approx(true, abs=0.015)
