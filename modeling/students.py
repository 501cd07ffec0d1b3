"""Small students: an embedding table, a BiLSTM or a CNN, and the maximum over each text's tokens."""

import math

import tensorflow as tf

from modeling.configs import StudentConfig
from modeling.layers import Tensors, dense, embed
from modeling.mode import Mode
from modeling.specs import Spec, Specs, dense_specs

TABLE = "student/word_embeddings"
_FILTER_WIDTHS = (1, 3, 5)
_DIRECTIONS = ("forward", "backward")


def new_kernel(config: StudentConfig) -> Spec:
    return _kernel(config.hidden_size, config.hidden_size)


def width(config: StudentConfig) -> int:
    return config.hidden_size


def specs(config: StudentConfig) -> Specs:
    size, hidden = config.embedding_size, config.hidden_size
    found = {TABLE: Spec((config.vocab_size, size), "normal", 0.05)}
    if config.architecture == "bilstm":
        for direction in _DIRECTIONS:
            found |= dense_specs(f"student/{direction}", _kernel(size + hidden, 4 * hidden))
    else:
        for span in _FILTER_WIDTHS:
            found |= dense_specs(f"student/filters_{span}", _kernel(span * size, hidden))
    features = hidden * len(_DIRECTIONS if config.architecture == "bilstm" else _FILTER_WIDTHS)
    return found | dense_specs("student/pooler", _kernel(features * (4 if config.pairs else 1), hidden))


def pooled(config: StudentConfig, weights: Tensors, batch: Tensors, mode: Mode) -> tf.Tensor:
    """One vector an example, [B, hidden_size]."""
    ids, lengths = batch["input_ids"], batch["lengths"]
    real = tf.sequence_mask(lengths, tf.shape(ids)[1], tf.float32)[..., None]  # [B, L, 1]
    # Teachers' tables differ in scale, and are all far below the unit variance that these layers expect.
    x = tf.math.l2_normalize(embed(weights[TABLE], tf.reshape(ids, [-1])), -1) * math.sqrt(config.embedding_size)
    x = tf.reshape(mode.dropout(x, config.dropout), [*tf.unstack(tf.shape(ids)), config.embedding_size])
    states = _bilstm(weights, x, lengths) if config.architecture == "bilstm" else _cnn(weights, x * real)

    def strongest(where: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max((states + 1) * where, 1) - 1  # no state is below -1

    if config.pairs:
        a, b = (strongest(real * tf.cast(tf.equal(batch["segment_ids"], n), tf.float32)[..., None]) for n in (0, 1))
        features = tf.concat([a, b, tf.abs(a - b), a * b], -1)
    else:
        features = strongest(real)
    return tf.nn.relu(dense(weights, "student/pooler", mode.dropout(features, config.dropout)))


def _kernel(inputs: int, outputs: int) -> Spec:
    return Spec((inputs, outputs), "uniform", math.sqrt(6 / (inputs + outputs)))


def _cnn(weights: Tensors, x: tf.Tensor) -> tf.Tensor:
    states = []
    for span in _FILTER_WIDTHS:
        filters = tf.reshape(weights[f"student/filters_{span}/kernel"], [span, x.shape[-1], -1])
        states.append(tf.nn.bias_add(tf.nn.conv1d(x, filters, 1, "SAME"), weights[f"student/filters_{span}/bias"]))
    return tf.nn.relu(tf.concat(states, -1))


def _bilstm(weights: Tensors, x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    def reverse(steps: tf.Tensor) -> tf.Tensor:
        return tf.reverse_sequence(steps, lengths, seq_axis=0, batch_axis=1)

    steps = tf.transpose(x, [1, 0, 2])  # [L, B, D]
    forward = _lstm(weights, "student/forward", steps)
    backward = reverse(_lstm(weights, "student/backward", reverse(steps)))
    return tf.transpose(tf.concat([forward, backward], -1), [1, 0, 2])


def _lstm(weights: Tensors, scope: str, steps: tf.Tensor) -> tf.Tensor:
    """[L, B, D] to [L, B, hidden]. The gates are in the order input, forget, cell, output."""
    kernel, bias = weights[f"{scope}/kernel"], weights[f"{scope}/bias"]
    size, hidden = steps.shape[-1], kernel.shape[-1] // 4
    # The inputs' share of the gates is one large product; only the state's share has to wait for the step before.
    gates = tf.nn.bias_add(tf.matmul(tf.reshape(steps, [-1, size]), kernel[:size]), bias)
    gates = tf.reshape(gates, [tf.shape(steps)[0], -1, 4 * hidden])
    recurrent = kernel[size:]

    def step(state: tuple[tf.Tensor, tf.Tensor], inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        output, cell = state
        admit, keep, fresh, emit = tf.split(inputs + tf.matmul(output, recurrent), 4, -1)
        cell = tf.sigmoid(keep + 1) * cell + tf.sigmoid(admit) * tf.tanh(fresh)
        return tf.sigmoid(emit) * tf.tanh(cell), cell

    zeros = tf.zeros([tf.shape(steps)[1], hidden])
    return tf.scan(step, gates, (zeros, zeros))[0]
