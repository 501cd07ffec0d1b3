"""Tiny models with weights large enough that every term matters, and batches for them."""

import numpy as np
import tensorflow as tf

from xltune.modeling.families.bert import BertConfig
from xltune.modeling.families.xlnet import XLNetConfig
from xltune.modeling.objectives.classifier import Head
from xltune.modeling.ops.mode import Mode

VOCABULARY = 23
BERT = BertConfig(
    vocab_size=VOCABULARY,
    hidden_size=12,
    num_hidden_layers=3,
    num_attention_heads=3,
    intermediate_size=20,
    max_position_embeddings=80,
    attention_probs_dropout_prob=0.2,
)
XLNET = XLNetConfig(n_token=VOCABULARY, n_layer=3, d_model=12, n_head=3, d_head=4, d_inner=20, dropatt=0.2)
HEAD = Head(kind="classification", outputs=3, kernel="head/kernel", bias="head/bias", dropout=0.3)


def random_weights(model, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: (name.endswith("gamma") + 0.3 * rng.standard_normal(spec.shape)).astype(np.float32)
        for name, spec in model.specs.items()
    }


def random_batch(lengths, *, family="bert", width=None, seed=0):
    """Pairs of texts. XLNet's last token has a segment of its own."""
    rng, lengths = np.random.default_rng(seed), np.array(lengths, np.int32)
    places = np.arange(width or lengths.max())
    real = places < lengths[:, None]
    segments = real * (places > rng.integers(lengths)[:, None])
    if family == "xlnet":
        segments = np.where(places == lengths[:, None] - 1, 2, segments)
    return {
        "input_ids": (real * rng.integers(VOCABULARY, size=real.shape)).astype(np.int32),
        "segment_ids": segments.astype(np.int32),
        "lengths": lengths,
        "label_ids": rng.integers(3, size=len(lengths), dtype=np.int32),
        "weight": rng.uniform(0.5, 2, len(lengths)).astype(np.float32),
        "is_real_example": np.ones(len(lengths), np.float32),
    }


def tensors(arrays, dtype=None):
    return {name: tf.constant(values, dtype) for name, values in arrays.items()}


def noise(seed=1, step=0, stream=0):
    return seed, tf.constant(step), tf.constant(stream)


def differentiate(function, weights):
    """`function(weights)` gives a dict with `total`. Returns it, with the gradient of `total` for every weight."""
    with tf.GradientTape() as tape:
        tape.watch(weights)
        results = function(weights)
    gradients = tape.gradient(results["total"], weights, unconnected_gradients="zero")
    return results | {f"gradient of {name}": tf.convert_to_tensor(value) for name, value in gradients.items()}


def results_of(model, weights, batch, mode):
    """The model's outputs, its summed loss and all gradients, from tensors."""

    def forward(weights):
        outputs = model.forward(weights, batch, mode)
        return outputs | {"total": tf.reduce_sum(model.loss_sums(outputs, batch))}

    return differentiate(forward, weights)


def assert_same(actual, expected, tolerance=3e-5):
    """Each of `expected`, to a share of its largest value."""
    for name, value in expected.items():
        scale = max(1.0, np.abs(value).max())
        np.testing.assert_allclose(actual[name], value, rtol=0, atol=tolerance * scale, err_msg=name)


class Amplifying(Mode):
    """Dropout's stand-in, whose effect shows each place and rate without depending on the layout."""

    def dropout(self, x, rate):
        return x * (1 + rate)
