import numpy as np
import pytest
from scipy import special
from sklearn.metrics import silhouette_score

import xltune
from tests.support.reviews import new_bert, reviews, run
from xltune.data.batching import Padding, Share, TrainingBatches
from xltune.data.store import Store
from xltune.modeling.objectives.classifier import contrastive_loss


def test_the_loss_is_the_papers():
    vectors, classes = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32), np.array([0, 1, 0, 2, 1, 0])
    unit, expected = vectors / np.linalg.norm(vectors, axis=1, keepdims=True), []
    for row in range(6):
        others = np.delete(np.arange(6), row)
        of_partners = special.log_softmax(unit[others] @ unit[row] / 0.1)[classes[others] == classes[row]]
        expected.append(-of_partners.mean() if len(of_partners) else 0)
    np.testing.assert_allclose(contrastive_loss(vectors, classes), expected, atol=1e-4)


def test_rows_come_in_twos_of_one_class_whichever_step_is_asked_first():
    ids = np.arange(60, dtype=np.int32)
    tokens = {"input_ids": ids[:, None], "segment_ids": 0 * ids[:, None], "lengths": 1 + 0 * ids}
    first, second = (
        TrainingBatches(Store([tokens | {"label_ids": ids % 20}]), size=7, seed=1, padding=Padding(), in_twos=True)
        for _ in range(2)
    )
    rows = np.array([first.at(step, Share())["input_ids"][:, 0] for step in range(12)])
    assert (rows[:, :-1:2] % 20 == rows[:, 1::2] % 20).all() and (rows[:, :-1:2] != rows[:, 1::2]).any()
    assert second.at(11, Share())["input_ids"][:, 0].tolist() == rows[11].tolist()


@pytest.mark.slow
def test_classes_draw_together_and_the_head_follows(tmp_path):
    flags = new_bert(tmp_path) | {"train_file": reviews(150), "auto": True, "ngrams": False}
    flags |= {"train_steps": 80, "learning_rate": 4e-3, "frozen_layers": 0, "folds": 2}
    results, new = run(**flags, output_dir=tmp_path / "out", contrastive=True), reviews(90, seed=1)
    model = xltune.load(tmp_path / "out")
    assert silhouette_score(model.embed(new.text), new.label, metric="cosine") > 0.5
    assert np.mean(model.predict(new.text) == new.label) > 0.95 and results["eval_accuracy"] > 0.9
    with pytest.raises(xltune.UserError, match="--contrastive needs"):
        run(**flags, output_dir=tmp_path / "other", contrastive=True, calibrate=False)


@pytest.mark.slow
def test_the_head_that_is_scored_is_the_one_that_is_stored(tmp_path, engine):
    dev, flags = reviews(30, seed=1).assign(text=lambda rows: rows.text + " today"), new_bert(tmp_path)
    flags |= {"train_file": reviews(60), "dev_file": dev, "output_dir": tmp_path / "out", "engine": engine}
    run(**flags, auto=True, ngrams=False, train_steps=5, learning_rate=0.01, contrastive=True)
    held, logits = np.load(tmp_path / "out/model/held_out_dev.npz"), xltune.load(tmp_path / "out").logits(dev.text)
    assert min(np.corrcoef(ours, theirs)[0, 1] for ours, theirs in zip(held["logits"], logits, strict=True)) > 0.9999
