"""scikit-learn's conventions. Most of these tests replace training, to see the flags that it would get."""

import copyreg
import io
import pickle
from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

import xltune
from xltune import api

TEXTS, PAIRS, Y = ["lovely", "dreadful"], [["lovely", "soup"], ["dreadful", "soup"]], [1, 0]


@pytest.fixture
def training(monkeypatch):
    monkeypatch.setattr(api, "load", mock.Mock())
    monkeypatch.setattr(api, "run", run := mock.Mock())
    return run


@pytest.mark.parametrize(
    "check",
    [
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimator_repr",
        "check_mixin_order",
    ],
)
def test_scikit_learns_own_checks_that_need_no_numeric_table(check):
    getattr(estimator_checks, check)("TextClassifier", xltune.TextClassifier(time_budget=60))


def test_parameters_are_attributes_and_only_those_given_reach_training(training):
    estimator = xltune.TextClassifier(time_budget=60, ngrams=False)
    assert (estimator.time_budget, estimator.learning_rate) == (60, None)
    estimator.learning_rate = 1e-3
    assert repr(clone(estimator)) == "TextClassifier(learning_rate=0.001, ngrams=False, time_budget=60)"
    estimator.fit(TEXTS, Y)
    given = {name: value for name, value in training.call_args.kwargs.items() if name in estimator.get_params()}
    assert given == {"auto": True, "time_budget": 60, "ngrams": False, "learning_rate": 1e-3}


@pytest.mark.parametrize("name", ["output_dir", "train_file", "do_export", "time_bugdet"])
def test_what_is_no_parameter_is_refused(name):
    with pytest.raises(TypeError, match=name):
        xltune.TextClassifier(**{name: 1})


def test_random_state_sets_the_seed(training):
    def seed(random_state):
        xltune.TextClassifier(random_state=random_state).fit(TEXTS, Y)
        return training.call_args.kwargs["seed"]

    assert seed(7) == 7 and seed(2**32 - 1) < 2**31
    shared = np.random.RandomState(0)
    assert seed(np.random.RandomState(0)) == seed(shared) != seed(shared)
    with pytest.raises(ValueError, match="random_state=1 and seed=2"):
        xltune.TextClassifier(random_state=1, seed=2).fit(TEXTS, Y)


@pytest.mark.parametrize(("fitted_on", "columns", "other"), [(TEXTS, 1, PAIRS), (PAIRS, 2, TEXTS)])
def test_it_counts_its_columns_and_refuses_another_count(fitted_on, columns, other, training):
    estimator = xltune.TextClassifier()
    assert not hasattr(estimator, "n_features_in_")
    assert estimator.fit(fitted_on, Y).n_features_in_ == columns
    for method in (estimator.predict, estimator.predict_proba, estimator.explain):
        with pytest.raises(ValueError, match=f"expecting {columns} features"):
            method(other)


def test_a_failed_fit_leaves_it_unfitted(training):
    training.side_effect = xltune.UserError
    estimator = xltune.TextClassifier()
    with pytest.raises(xltune.UserError):
        estimator.fit(TEXTS, Y)
    with pytest.raises(NotFittedError):
        estimator.predict(TEXTS)


def test_a_pickle_of_release_0_1_keeps_its_parameters():
    class OldPickler(pickle.Pickler):
        def reducer_override(self, value):
            if not isinstance(value, xltune.TextClassifier):
                return NotImplemented
            return copyreg.__newobj__, (type(value),), {"_flags": {"time_budget": 5}, "classes_": [0, 1]}

    OldPickler(stored := io.BytesIO()).dump(xltune.TextClassifier())
    estimator = pickle.loads(stored.getvalue())
    assert estimator.classes_ == [0, 1]
    assert estimator.get_params() == xltune.TextClassifier(time_budget=5).get_params()
