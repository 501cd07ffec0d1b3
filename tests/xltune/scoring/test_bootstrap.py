import numpy as np
import pytest
from scipy import stats

from xltune.predictor.kinds import KINDS
from xltune.scoring.bootstrap import interval, weighted_metric


@pytest.mark.parametrize(
    ("kind", "n"), [("classification", 2), ("classification", 40), ("multilabel", 4), ("regression", 1)]
)
def test_weights_give_the_score_of_the_repeated_rows(outputs, kind, n):
    logits, targets = outputs(kind, 60, n)
    if kind == "multilabel":
        logits[:, 0], targets[:, 0] = -1, 0
    rows = np.random.default_rng(1).integers(60, size=60)
    weights = np.bincount(rows, minlength=60).astype(float)
    with np.errstate(invalid="ignore"):
        fast = {
            name: weighted_metric(KINDS[kind], name, logits, targets, 0.3)(weights)
            for name in KINDS[kind].metric_names(n)
        }
    assert fast == pytest.approx(KINDS[kind].score(logits[rows], targets[rows], 0.3))


def test_accuracy_interval_is_the_binomial_one(outputs):
    logits, targets = outputs("classification", 1000, 3)
    expected = np.array(stats.binom.interval(0.95, 1000, np.mean(logits.argmax(axis=1) == targets))) / 1000
    assert interval(KINDS["classification"], "eval_accuracy", logits, targets, 0, 1) == pytest.approx(
        expected, abs=0.003
    )


def test_correlation_interval_matches_scipy_and_follows_the_seed(outputs):
    logits, targets = outputs("regression", 300, 1)
    expected = stats.bootstrap(
        (logits[:, 0], targets),
        lambda x, y: np.corrcoef(x, y)[0, 1],
        paired=True,
        method="percentile",
        n_resamples=2000,
        random_state=0,
    ).confidence_interval
    first, again, other = (
        interval(KINDS["regression"], "eval_pearsonr", logits, targets, 0, seed) for seed in (1, 1, 2)
    )
    assert first == pytest.approx(tuple(expected), abs=0.003)
    assert first == again != other


def test_macro_f1_interval_holds_the_score_when_classes_are_rare(outputs):
    logits, targets = outputs("classification", 1000, 500)
    logits[np.arange(1000), targets] += 2
    low, high = interval(KINDS["classification"], "eval_macro_f1", logits, targets, 0, 1)
    assert (low + high) / 2 == pytest.approx(KINDS["classification"].score(logits, targets)["eval_macro_f1"], abs=0.005)


@pytest.mark.parametrize(
    ("name", "targets"),
    [("eval_accuracy", [1]), ("eval_accuracy", [0, 1]), ("eval_mcc", [1, 1]), ("eval_loss", [0, 1])],
)
def test_no_interval_where_resampling_says_nothing(name, targets):
    assert interval(KINDS["classification"], name, np.eye(2)[targets], np.array(targets), 0, 1) is None
