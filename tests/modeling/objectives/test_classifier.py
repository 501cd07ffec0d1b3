"""Heads and losses, against their definitions in NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.tiny import BERT, HEAD, random_batch, random_weights, tensors
from xltune.data.features import BERT_LAYOUT, Featurizer
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.modeling.objectives.classifier import Classifier, Distillation
from xltune.modeling.ops.mode import Mode

CONFIG = replace(BERT, num_hidden_layers=1)
LABELS = {
    "classification": np.array([2, 0, 1, 1], np.int32),
    "multilabel": np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1], [0, 1, 0]], np.int32),
    "regression": np.array([0.5, -2, 4, 0], np.float32),
}
KINDS = pytest.mark.parametrize("kind", LABELS)


def probabilities(kind, logits):
    odds = np.exp(logits)
    return odds / odds.sum(1, keepdims=True) if kind == "classification" else odds / (1 + odds)


def cross_entropy(kind, logits, targets):
    p = probabilities(kind, logits)
    if kind == "classification":
        return -(targets * np.log(p)).sum(1)
    return -(targets * np.log(p) + (1 - targets) * np.log(1 - p)).mean(1)


def hard_loss(kind, logits):
    if kind == "regression":
        return (logits[:, 0] - LABELS[kind]) ** 2
    return cross_entropy(kind, logits, np.eye(3)[LABELS[kind]] if kind == "classification" else LABELS[kind])


def run(kind, distillation=None):
    """The last example is a filler, and the second has no hard label for distillation."""
    outputs = 1 if kind == "regression" else 3
    model = Classifier(CONFIG, replace(HEAD, kind=kind, outputs=outputs), distillation)
    batch = random_batch([4, 6, 3, 3]) | {
        "label_ids": LABELS[kind],
        "is_real_example": np.float32([1, 1, 1, 0]),
        "has_label": np.float32([1, 0, 1, 1]),
        "logit": 3 * np.random.default_rng(0).standard_normal((4, outputs), np.float32),
    }
    results = model.forward(tensors(random_weights(model)), tensors(batch), Mode())
    mean = float((model.loss_sums(results, tensors(batch)) / model.loss_counts(tensors(batch)))[0])
    return batch, results["logits"].numpy().astype(np.float64), results["loss"], mean


@KINDS
def test_the_training_loss_is_the_weighted_mean_over_real_examples(kind):
    batch, logits, losses, mean = run(kind)
    np.testing.assert_allclose(losses, hard_loss(kind, logits), rtol=1e-5)
    assert mean == pytest.approx((hard_loss(kind, logits) * batch["weight"])[:3].mean(), rel=1e-5)


@KINDS
@pytest.mark.parametrize("temperature", [None, 2.5])
def test_distillation_mixes_hard_labels_with_the_teachers_logits(kind, temperature):
    batch, logits, _, mean = run(kind, Distillation(alpha=0.3, temperature=temperature))
    soft = ((logits - batch["logit"]) ** 2).mean(1)
    if temperature and kind != "regression":
        targets = probabilities(kind, batch["logit"] / temperature)
        soft = temperature**2 * cross_entropy(kind, logits / temperature, targets)
    losses = 0.3 * batch["has_label"] * hard_loss(kind, logits) + 0.7 * soft
    assert mean == pytest.approx((losses * batch["weight"])[:3].mean(), rel=1e-5)


@pytest.mark.parametrize(("kind", "expected"), [("classification", [500, 0]), ("multilabel", [1000 / 3, 500 / 3])])
def test_extreme_logits_give_finite_losses(kind, expected):
    model = Classifier(CONFIG, replace(HEAD, kind=kind))
    weights = random_weights(model) | {"head/kernel": np.zeros((12, 3)), "head/bias": np.float32([500, -500, 0])}
    labels = {"classification": [2, 0], "multilabel": [[0, 1, 0], [0, 0, 0]]}[kind]
    batch = tensors(random_batch([4, 6]) | {"label_ids": labels})
    assert model.forward(tensors(weights, "float32"), batch, Mode())["loss"].numpy() == pytest.approx(expected, abs=0.3)


def test_special_tokens_may_stand_anywhere_in_the_vocabulary():
    model, tokens = Classifier(CONFIG, HEAD), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abcdefghijklmnopqrs"]

    def logits(order):
        tokenizer = WordPiece("\n".join(tokens[n] for n in order).encode(), lower_case=True)
        encoded = Featurizer(tokenizer, BERT_LAYOUT, 10).encode(["s a z", "b"], ["c s", None])
        weights = random_weights(model)
        weights[model.lookup_table] = weights[model.lookup_table][order]
        return model.forward(tensors(weights), tensors(vars(encoded)), Mode())["logits"]

    np.testing.assert_allclose(logits(np.arange(23)[::-1]), logits(np.arange(23)), atol=1e-6)  # "s" takes id 0
