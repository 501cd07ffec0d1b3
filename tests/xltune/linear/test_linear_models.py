"""The linear models against scikit-learn's, and the n-gram graph against sets of tuples."""

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union

from tests.support.reviews import reviews
from xltune.data.store import Store
from xltune.linear.blocks import Features, Vectors, tfidf
from xltune.linear.ngram_block import NGrams
from xltune.linear.out_of_fold import out_of_fold, with_dev
from xltune.linear.solver import Labelled, fit_linear
from xltune.modeling.ngram_graph import ngram_logits
from xltune.predictor.ngrams import KERNEL, SCALES, TOKENS
from xltune.processors import Example, Task
from xltune.processors.sampling import sample_by_size

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(80, 6))
WIDE = scipy.sparse.random(80, 300, 0.05, "csr", random_state=0)


def task_of(kind, labels=0):
    return Task.of_kind("custom", kind, tuple(map(str, range(labels))), pairs=False)


@pytest.mark.parametrize("features", [DENSE, WIDE], ids=["dense", "wide and sparse"])
@pytest.mark.parametrize(("kind", "labels"), [("classification", 2), ("classification", 4), ("multilabel", 3)])
def test_probabilities_are_scikit_learns(features, kind, labels):
    rng, task = np.random.default_rng(1), task_of(kind, labels)
    theirs, weights = LogisticRegression(C=3, tol=1e-9, max_iter=1000), rng.uniform(0.5, 2, 80)
    if kind == "multilabel":
        targets, weights = rng.integers(2, size=(80, labels)), None
        theirs = OneVsRestClassifier(theirs).fit(features, targets)
    else:
        targets = rng.integers(labels, size=80)
        theirs.fit(features, targets, weights)
    ours = task.rules.probabilities(
        fit_linear(features, Labelled(task, targets, weights), 1.5 if labels == 2 else 3).logits(features)
    )
    np.testing.assert_allclose(ours, theirs.predict_proba(features), atol=3e-3)


@pytest.mark.parametrize("features", [DENSE, WIDE], ids=["dense", "wide and sparse"])
def test_scores_of_any_size_are_ridges(features):
    scores = np.random.default_rng(2).normal(5e6, 1e6, 80)
    ours = fit_linear(features, Labelled(task_of("regression"), scores), 2).logits(features)[:, 0]
    np.testing.assert_allclose(ours, Ridge(0.25, tol=1e-9).fit(features, scores).predict(features), rtol=2e-3)


def fit_probe(vectors, targets, task):
    return Vectors(vectors).fit(np.arange(len(vectors)), Labelled(task, targets))


def tfidf_logits(train, dev, task):
    labelled = Labelled(task, task.rules.targets([one.label for one in train], task.labels))
    return out_of_fold(tfidf(train, dev, task), labelled, with_dev(len(train), len(dev)))


def test_outputs_out_of_fold_are_scikit_learns():
    task, targets, folds = task_of("classification", 3), DENSE[:, :3].argmax(1), np.arange(80) % 4
    theirs = LogisticRegression(C=20, tol=1e-9, max_iter=1000)
    expected = cross_val_predict(theirs, WIDE, targets, cv=PredefinedSplit(folds), method="predict_proba")
    ours = out_of_fold(Features(WIDE), Labelled(task, targets), folds)
    np.testing.assert_allclose(task.rules.probabilities(ours), expected, atol=5e-3)


def test_tfidf_with_2000_classes_is_as_good_as_a_nearest_neighbour():
    rng, task = np.random.default_rng(0), task_of("classification", 2000)
    words = rng.integers(30_000, size=(2000, 6))

    def rows(labels):
        return [Example("", " ".join(f"w{n}" for n in rng.choice(words[k], 3)), label=str(k)) for k in labels]

    train, dev = rows([*range(2000)] * 3), rows(range(200))
    nearest = make_pipeline(TfidfVectorizer(), KNeighborsClassifier(1))
    nearest.fit([one.text_a for one in train], [int(one.label) for one in train])
    theirs = nearest.score([one.text_a for one in dev], range(200))
    assert np.mean(tfidf_logits(train, dev, task).argmax(1) == np.arange(200)) >= theirs - 0.05 > 0.5


def test_a_probe_does_not_depend_on_where_the_vectors_lie_or_how_far_apart():
    task, targets = task_of("classification", 3), DENSE[:, :3].argmax(1)  # the last class may have no row
    moved = DENSE * 0.01 + 5
    expected = fit_probe(DENSE, targets, task).logits(DENSE)
    np.testing.assert_allclose(fit_probe(moved, targets, task).logits(moved), expected, atol=2e-2)


def test_a_probe_for_thousands_of_classes_knows_each_of_them():
    rng, task = (
        np.random.default_rng(0),
        Task.of_kind("custom", "classification", tuple(map(str, range(4000))), pairs=False),
    )
    means, targets = rng.normal(size=(4000, 32)) + 5, np.arange(8000) % 4000
    probe = fit_probe(means[targets] + rng.normal(0, 0.1, (8000, 32)), targets, task)
    assert probe.logits(means[-200:]).argmax(1).tolist() == list(range(3800, 4000))


def test_tfidf_is_the_usual_pipeline():
    train, dev = reviews(60), reviews(20, seed=1)
    task = Task.of_kind("custom", "classification", tuple(sorted(set(train.label))), pairs=False)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    theirs = make_pipeline(make_union(words, letters), LogisticRegression(C=20, tol=1e-9)).fit(train.text, train.label)
    examples = [[Example("", row.text, label=row.label) for row in frame.itertuples()] for frame in (train, dev)]
    ours = task.rules.probabilities(tfidf_logits(*examples, task))
    np.testing.assert_allclose(ours, theirs.predict_proba(dev.text), atol=5e-3)
    assert tfidf([Example("", "", label="bad")], examples[1], task) is None


def batch_of(rows):
    ids = np.array([row + [0] * (9 - len(row)) for row in rows], np.int32)
    return {"input_ids": ids, "segment_ids": 0 * ids, "lengths": np.array([len(row) for row in rows], np.int32)}


ROWS = st.lists(st.lists(st.sampled_from([0, 1, 2, 3, 250_001]), min_size=1, max_size=9), min_size=1, max_size=6)


@given(ROWS, ROWS)
def test_the_ngram_graph_the_fitted_model_and_plain_sets_agree(known, unknown):
    targets = np.arange(len(known), dtype=np.int32) % 3
    store = Store([batch_of(known) | {"label_ids": targets}])
    lexicon, linear = NGrams.of(store).fit(np.arange(len(known)), Labelled(task_of("classification", 3), targets))
    weights = lexicon.weights(linear.kernel)
    table = {tuple(t for t in pair if t >= 0): row for row, pair in enumerate(weights[TOKENS].astype(int).tolist())}
    assert set(table) == {tuple(row[i : i + n]) for row in known for n in (1, 2) for i in range(len(row) - n + 1)}
    expected = []
    for row in unknown:
        present = [
            table[gram] for gram in {tuple(row[i : i + n]) for n in (1, 2) for i in range(len(row))} if gram in table
        ]
        scales = weights[SCALES][present]
        expected.append(scales @ weights[KERNEL][present] / max(np.linalg.norm(scales), 1e-6))
    tensors = [{name: tf.constant(value) for name, value in part.items()} for part in (weights, batch_of(unknown))]
    np.testing.assert_allclose(ngram_logits(*tensors), expected, atol=1e-4)
    np.testing.assert_allclose(
        lexicon.logits(NGrams.of(Store([batch_of(unknown)])).texts, linear.kernel), expected, atol=1e-4
    )


def test_a_sample_is_bounded_in_file_order_and_from_all_of_the_file():
    rows = [Example(str(number), "x" * 100) for number in range(5000)]
    sample, total = sample_by_size(lambda: iter(rows), 100_000, seed=0)
    numbers = [int(example.id) for example in sample]
    assert (total, len(numbers), numbers) == (5000, 500, sorted(numbers))
    assert np.histogram(numbers, 5, (0, 5000))[0] == pytest.approx([100] * 5, abs=30)
