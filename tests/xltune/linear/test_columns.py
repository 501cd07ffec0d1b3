import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from xltune.linear import boosting
from xltune.linear.column_fit import fit_columns
from xltune.linear.nesting import labels_that_go_together
from xltune.linear.solver import Labelled
from xltune.predictor.column_model import Trees
from xltune.predictor.feature_values import Feature
from xltune.predictor.table_model import TableModel
from xltune.processors import Task

ROWS = 400
FEATURES = [Feature("size", "number"), Feature("shop", "category")]


def task_of(kind, labels=()):
    return Task.of_kind("custom", kind, labels, pairs=False)


def drawn(seed, rows=ROWS):
    rng = np.random.default_rng(seed)
    sizes, shops = rng.uniform(0, 100, rows), rng.choice(["a", "b", "c"], rows)
    return sizes, shops, [*zip(sizes.tolist(), shops.tolist(), strict=True)]


def fitted(task, values, of_text, targets):
    return fit_columns(FEATURES, values, of_text, Labelled(task, targets), np.arange(ROWS) % 5, np.arange(ROWS))


def test_a_tree_sends_rows_where_scikit_learn_does():
    rng = np.random.default_rng(0)
    inputs = rng.integers(0, 9, (300, 5)).astype(np.float32)
    theirs = DecisionTreeRegressor(max_depth=3, min_samples_leaf=40).fit(inputs, rng.normal(size=300))
    features, thresholds = boosting._as_heap(theirs.tree_)
    shares = Trees(features, thresholds, np.full(features.shape, 1e-6), np.zeros((1, 8, 1))).shares(inputs)[:, 0]
    assert (shares.max(1) == 1).all()
    pairs = set(zip(shares.argmax(1), theirs.apply(inputs), strict=True))
    assert len(pairs) == theirs.get_n_leaves() == len(set(shares.argmax(1)))


def test_a_rule_of_two_columns_is_learnt_and_survives_saving():
    def labels(sizes, shops):
        return ((sizes > 30) & (sizes < 70) & (shops != "a")).astype(np.int32)

    task, (sizes, shops, values), (*new, new_values) = task_of("classification", ("no", "yes")), drawn(0), drawn(1)
    found = fitted(task, values, np.zeros((ROWS, 2), np.float32), labels(sizes, shops))
    model = TableModel.from_bytes(TableModel(features=tuple(FEATURES), columns=found.model).to_bytes()).columns
    logits = model.logits(np.zeros((ROWS, 2), np.float32), new_values, task.rules)
    assert "trees" in found.parts
    assert np.mean(logits.argmax(1) == labels(*new)) > 0.95
    assert np.array_equal(logits, found.model.logits(np.zeros((ROWS, 2), np.float32), new_values, task.rules))
    assert np.isfinite(model.logits(logits[:2], [(None, None), (1e9, "never seen")], task.rules)).all()


def test_a_score_gets_the_part_that_the_text_lacks():
    task, (sizes, shops, values), rng = task_of("regression"), drawn(2), np.random.default_rng(3)
    of_text = (5000 + 300 * rng.normal(size=(ROWS, 1))).astype(np.float32)
    found = fitted(task, values, of_text, (of_text[:, 0] + 10 * sizes + 400 * (shops == "b")).astype(np.float32))
    answers = found.model.logits(np.full((2, 1), 5100, np.float32), [(20.0, "a"), (80.0, "b")], task.rules)
    assert answers[:, 0] == pytest.approx([5300, 6300], abs=60)


@pytest.mark.parametrize("seed", range(3))
def test_columns_of_noise_leave_the_text_as_it_is(seed):
    rng, task, values = np.random.default_rng(seed), task_of("classification", ("a", "b")), drawn(10 + seed)[2]
    margins = 2 * rng.normal(size=ROWS)
    of_text = np.stack([0 * margins, margins], 1).astype(np.float32)
    found = fitted(task, values, of_text, (rng.random(ROWS) < 1 / (1 + np.exp(-margins))).astype(np.int32))
    assert found.parts == ()
    assert np.array_equal(found.model.logits(of_text, values, task.rules), of_text)


def test_nesting_is_found_either_way_round_and_despite_a_slip():
    children = np.arange(120) % 6
    parents = np.where(np.arange(120) == 0, 2, children // 2)
    expected = np.arange(3)[:, None] == np.arange(6) // 2
    assert np.array_equal(labels_that_go_together(parents, children, (3, 6)), expected)
    assert np.array_equal(labels_that_go_together(children, parents, (6, 3)), expected.T)
    assert labels_that_go_together(np.arange(120) // 6 % 3, children, (3, 6)) is None
    assert labels_that_go_together(np.arange(120) // 119, children, (2, 6)) is None  # nearly all have one parent
