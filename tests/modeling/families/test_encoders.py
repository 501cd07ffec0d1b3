"""The fast forward passes against the textbook's: logits, losses and every gradient."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests.support import textbook
from tests.support.tiny import (
    BERT,
    HEAD,
    XLNET,
    Amplifying,
    assert_same,
    differentiate,
    noise,
    random_batch,
    random_weights,
    results_of,
    tensors,
)
from xltune.modeling.objectives.classifier import Classifier
from xltune.modeling.ops.mode import Mode

FAMILIES = pytest.mark.parametrize("config", [BERT, XLNET], ids=lambda config: config.family)
RAGGED = [5, 11, 2, 7, 11, 3, 9]
LENGTHS = [[6], [1], [9, 2], [4, 4, 4], [1, 8, 1, 2], RAGGED, [70, 3, 33, 64, 17], [*range(1, 35)]]
NO_DROPOUT = {
    "bert": {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
    "xlnet": {"dropout": 0.0, "dropatt": 0.0},
}


def modes():
    """Training groups its examples otherwise than prediction does, even without dropout."""
    return [Mode(), Mode(noise=noise()), Mode(padded=True, noise=noise())]


def without_dropout(config):
    return Classifier(replace(config, **NO_DROPOUT[config.family]), replace(HEAD, dropout=0.0))


def expected(model, weights, batch, drop=textbook.keep):
    def forward(w):
        _, pooled = getattr(textbook, model.config.family)(model.config, w, batch, drop)
        logits = textbook.dense(w, "head", drop(pooled, model.head.dropout))
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label_ids"], logits)
        return {"logits": logits, "pooled": pooled, "loss": loss, "total": tf.reduce_sum(loss * batch["weight"])}

    return differentiate(forward, tensors(weights, tf.float64))


def check(config, batch):
    model = without_dropout(config)
    weights = random_weights(model)
    reference = expected(model, weights, batch)
    for mode in modes():
        assert_same(results_of(model, tensors(weights), tensors(batch), mode), reference)


@FAMILIES
@pytest.mark.parametrize("training", [False, True])
def test_one_graph_serves_batches_of_every_shape(config, training):
    model = without_dropout(config)
    weights = random_weights(model)
    batches = [random_batch(lengths, family=config.family) for lengths in LENGTHS]
    batches.append(random_batch(RAGGED, family=config.family, width=16))
    free = {key: tf.TensorSpec([None] * values.ndim, values.dtype) for key, values in batches[0].items()}

    def step(weights, batch):
        return results_of(model, weights, batch, Mode(noise=noise() if training else None))

    graph = tf.function(step, autograph=False).get_concrete_function(tensors(weights), free)
    for batch in batches:
        assert_same(graph(tensors(weights), tensors(batch)), expected(model, weights, batch))


@FAMILIES
@pytest.mark.parametrize(("lengths", "width"), [([6], 6), ([1], 1), ([9, 2], 12), (RAGGED, 16)])
def test_packed_and_padded_passes_equal_the_textbook(config, lengths, width):
    check(config, random_batch(lengths, family=config.family, width=width))


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_act": "gelu_erf"},
        {"hidden_act": "relu", "num_attention_heads": 1},
        {"hidden_act": "tanh", "num_hidden_layers": 1},
        {"hidden_act": "linear", "layer_norm_eps": 0.1, "type_vocab_size": 3},
    ],
    ids=str,
)
def test_bert_options(options):
    check(replace(BERT, **{"num_hidden_layers": 2} | options), random_batch(RAGGED))


def test_bert_takes_position_ids():
    batch = random_batch(RAGGED)
    check(BERT, batch | {"position_ids": np.random.default_rng(0).integers(80, size=(7, 11), dtype=np.int32)})


@pytest.mark.parametrize(
    "options",
    [
        {"ff_activation": "relu", "untie_r": False},
        {"ff_activation": "gelu_erf", "clamp_len": 3},
        {"n_head": 2, "d_head": 5, "layer_norm_eps": 0.1},
        {"n_layer": 1, "use_summ_proj": False},
        {"summary_type": "first"},
        {"summary_type": "mean"},
        {"summary_type": "attn", "n_head": 4, "d_head": 7},
    ],
    ids=str,
)
def test_xlnet_options(options):
    check(replace(XLNET, **{"n_layer": 2} | options), random_batch(RAGGED, family="xlnet", width=12))


@pytest.mark.parametrize("config", [BERT, XLNET, replace(XLNET, summary_type="attn")], ids=["bert", "xlnet", "attn"])
def test_dropout_stands_where_the_originals_have_it(config):
    model, batch = Classifier(config, HEAD), random_batch(RAGGED, family=config.family)
    weights = random_weights(model)
    reference = expected(model, weights, batch, lambda x, rate: x * (1 + rate))
    for padded in (False, True):
        assert_same(results_of(model, tensors(weights), tensors(batch), Amplifying(padded, noise=noise())), reference)


@FAMILIES
@pytest.mark.parametrize("padded", [False, True])
def test_gradients_under_dropout_are_the_slopes_of_the_loss(config, padded):
    model, batch = Classifier(config, HEAD), tensors(random_batch(RAGGED, family=config.family))
    weights, direction, distance = random_weights(model), random_weights(model, seed=1), 1e-3

    def loss(offset):
        moved = tensors({name: weights[name] + offset * direction[name] for name in weights})
        return float(model.loss_sums(model.forward(moved, batch, Mode(padded, noise=noise())), batch)[0])

    results = results_of(model, tensors(weights), batch, Mode(padded, noise=noise()))
    slope = sum(np.vdot(results[f"gradient of {name}"], direction[name]) for name in weights)
    assert slope == pytest.approx((loss(distance) - loss(-distance)) / (2 * distance), rel=5e-3, abs=5e-3)


@FAMILIES
def test_a_pass_with_dropout_depends_on_its_noise_alone(config):
    model, batch = Classifier(config, HEAD), tensors(random_batch(RAGGED, family=config.family))
    weights = tensors(random_weights(model))
    first, again, later = (model.forward(weights, batch, Mode(noise=noise(step=n)))["pooled"] for n in (4, 4, 5))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - later).max() > 0.01


@FAMILIES
@pytest.mark.parametrize("padded", [False, True])
def test_bfloat16_stays_near_float32(config, padded):
    model, batch = without_dropout(config), random_batch(RAGGED, family=config.family)
    weights = random_weights(model)
    results = results_of(model, tensors(weights), tensors(batch), Mode(padded, tf.bfloat16, noise()))
    assert {value.dtype for value in results.values()} == {tf.float32}
    assert_same(results, expected(model, weights, batch), tolerance=0.15)


@pytest.mark.parametrize("summary_type", ["mean", "attn"])
def test_bfloat16_summarises_long_texts(summary_type):
    model = without_dropout(replace(XLNET, n_layer=1, summary_type=summary_type, use_summ_proj=False))
    weights, batch = tensors(random_weights(model)), tensors(random_batch([600, 5], family="xlnet"))
    exact, rough = (model.forward(weights, batch, Mode(dtype=dtype))["pooled"] for dtype in (tf.float32, tf.bfloat16))
    np.testing.assert_allclose(rough, exact, atol=0.06)
