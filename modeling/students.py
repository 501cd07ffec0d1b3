"""Small students: an embedding table, a BiLSTM or a CNN, and the maximum over each text's tokens."""

import math

import tensorflow as tf

from modeling.attention import key_penalty, lay_out
from modeling.configs import StudentConfig
from modeling.layers import Tensors, dense, embed
from modeling.mode import Mode
from modeling.packing import Layout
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
    """One vector an example, [B, hidden_size]. Dimensions are named as in `packing`."""
    layout = lay_out(batch["input_ids"], batch["lengths"], mode)
    # Teachers' tables differ in scale, and are all far below the unit variance that these layers expect.
    x = embed(weights[TABLE], layout.flatten(batch["input_ids"]))  # [T, D]
    x *= tf.math.rsqrt(tf.maximum(tf.reduce_mean(tf.square(x), -1, keepdims=True), 1e-12 / config.embedding_size))
    states = (_bilstm if config.architecture == "bilstm" else _cnn)(weights, mode.dropout(x, config.dropout), layout)

    def strongest(where: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(states + key_penalty(where)[..., None], 1)

    if config.pairs:
        sides = [layout.real * tf.cast(tf.equal(batch["segment_ids"], side), tf.float32) for side in (0, 1)]
        a, b = (tf.maximum(strongest(side), -1) for side in sides)  # for an empty side: no state is below -1
        features = tf.concat([a, b, tf.abs(a - b), a * b], -1)
    else:
        features = strongest(layout.real)
    return tf.nn.relu(dense(weights, "student/pooler", mode.dropout(features, config.dropout)))


def _kernel(inputs: int, outputs: int) -> Spec:
    return Spec((inputs, outputs), "uniform", math.sqrt(6 / (inputs + outputs)))


def _cnn(weights: Tensors, x: tf.Tensor, layout: Layout) -> tf.Tensor:
    """[T, D] to [B, L, 3 * hidden]. Each tap of a filter is applied to all tokens, and then moved into place."""
    margin = max(_FILTER_WIDTHS) // 2
    taps = [tap for span in _FILTER_WIDTHS for tap in tf.split(weights[f"student/filters_{span}/kernel"], span)]
    responses = iter(tf.split(tf.matmul(x, tf.concat(taps, 1)), len(taps), 1))  # [T, hidden] each
    around = tf.pad(layout.real, [[0, 0], [margin, margin]])
    in_text = {
        offset: layout.flatten(around[:, margin + offset : margin + offset + layout.length])[:, None]
        for offset in range(-margin, margin + 1)
    }
    states = []
    for span in _FILTER_WIDTHS:
        moved = [
            tf.roll(next(responses), -offset, 0) * in_text[offset] for offset in range(-(span // 2), span // 2 + 1)
        ]
        states.append(tf.nn.bias_add(tf.add_n(moved), weights[f"student/filters_{span}/bias"]))
    return layout.pad(tf.nn.relu(tf.concat(states, -1)))


def _bilstm(weights: Tensors, x: tf.Tensor, layout: Layout) -> tf.Tensor:
    """[T, D] to [B, L, 2 * hidden]."""

    def reverse(steps: tf.Tensor) -> tf.Tensor:
        return tf.reverse_sequence(steps, layout.lengths, seq_axis=0, batch_axis=1)

    states = []
    for direction, order in zip(_DIRECTIONS, (tf.identity, reverse), strict=True):
        kernel, bias, size = weights[f"student/{direction}/kernel"], weights[f"student/{direction}/bias"], x.shape[-1]
        # The inputs' share of the gates is one large product; only the state's share has to wait for the step before.
        gates = tf.transpose(layout.pad(tf.nn.bias_add(tf.matmul(x, kernel[:size]), bias)), [1, 0, 2])
        states.append(order(_lstm(order(gates), kernel[size:])))
    return tf.transpose(tf.concat(states, -1), [1, 0, 2])


def _lstm(gates: tf.Tensor, recurrent: tf.Tensor) -> tf.Tensor:
    """[L, B, 4 * hidden] to [L, B, hidden]. The gates are in the order input, forget, cell, output."""

    def step(state: tuple[tf.Tensor, tf.Tensor], inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        output, cell = state
        admit, keep, fresh, emit = tf.split(inputs + tf.matmul(output, recurrent), 4, -1)
        cell = tf.sigmoid(keep + 1) * cell + tf.sigmoid(admit) * tf.tanh(fresh)
        return tf.sigmoid(emit) * tf.tanh(cell), cell

    zeros = tf.zeros([tf.shape(gates)[1], recurrent.shape[0]])
    return tf.scan(step, gates, (zeros, zeros))[0]
