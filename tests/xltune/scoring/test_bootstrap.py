import numpy as np
import pytest
from scipy import stats

from xltune.predictor.kinds import kind_named
from xltune.scoring.bootstrap import interval, weighted_metric


@pytest.mark.parametrize(
    ("kind", "n"), [("classification", 2), ("classification", 40), ("multilabel", 4), ("regression", 1)]
)
def test_weights_give_the_score_of_the_repeated_rows(outputs, outcome, kind, n):
    logits, targets = outputs(kind, 60, n)
    if kind == "multilabel":
        logits[:, 0], targets[:, 0] = -1, 0
    rows = np.random.default_rng(1).integers(60, size=60)
    weights = np.bincount(rows, minlength=60).astype(float)
    scored = outcome(kind, logits, targets, threshold=0.3)
    with np.errstate(invalid="ignore"):
        fast = {name: weighted_metric(scored, name)(weights) for name in scored.kind.metric_names(n)}
    assert fast == pytest.approx(scored.at(rows).scores())


@pytest.mark.parametrize(("right", "rows"), [(700, 1000), (9, 10), (30, 30)])
def test_accuracy_interval_is_wilsons(outcome, right, rows):
    scored = outcome("classification", [[1, 0]] * rows, np.arange(rows) >= right)
    expected = stats.binomtest(right, rows).proportion_ci(method="wilson")
    assert interval(scored, "eval_accuracy", 1) == pytest.approx(tuple(expected), abs=1e-4)


def test_correlation_interval_matches_scipy_and_follows_the_seed(outputs, outcome):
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
        interval(outcome("regression", logits, targets), "eval_pearsonr", seed) for seed in (1, 1, 2)
    )
    assert first == pytest.approx(tuple(expected), abs=0.003)
    assert first == again != other


def test_macro_f1_interval_holds_the_score_when_classes_are_rare(outputs, outcome):
    logits, targets = outputs("classification", 1000, 500)
    logits[np.arange(1000), targets] += 2
    low, high = interval(outcome("classification", logits, targets), "eval_macro_f1", 1)
    assert (low + high) / 2 == pytest.approx(
        kind_named("classification").score(logits, targets)["eval_macro_f1"], abs=0.005
    )


@pytest.mark.parametrize(
    ("name", "targets"),
    [("eval_f1", [1]), ("eval_mcc", [1, 1]), ("eval_loss", [0, 1])],
)
def test_no_interval_where_resampling_says_nothing(outcome, name, targets):
    assert interval(outcome("classification", np.eye(2)[targets], np.array(targets)), name, 1) is None
