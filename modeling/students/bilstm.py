"""A student with one LSTM in each direction."""

import tensorflow as tf

from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.packing import FlatTokens
from xltune.modeling.ops.primitives import primitive
from xltune.modeling.specs import Specs, dense_specs
from xltune.modeling.students.student import SequenceStudent, glorot_kernel

_DIRECTIONS = ("forward", "backward")


class BiLSTM(SequenceStudent):
    title = "BiLSTM"
    parts = len(_DIRECTIONS)

    def layer_specs(self) -> Specs:
        kernel = glorot_kernel(self.embedding_size + self.hidden_size, 4 * self.hidden_size)
        return dense_specs("student/forward", kernel) | dense_specs("student/backward", kernel)

    def states(self, weights: Tensors, x: tf.Tensor, tokens: FlatTokens) -> tf.Tensor:
        def reverse(steps: tf.Tensor) -> tf.Tensor:
            return tf.reverse_sequence(steps, tokens.lengths, seq_axis=0, batch_axis=1)

        size, states = self.embedding_size, []
        for direction, order in zip(_DIRECTIONS, (tf.identity, reverse), strict=True):
            kernel, bias = weights[f"student/{direction}/kernel"], weights[f"student/{direction}/bias"]
            # The inputs' share of the gates is one large product; only the state's share waits for the step before.
            gates = tf.transpose(tokens.pad(tf.nn.bias_add(tf.matmul(x, kernel[:size]), bias)), [1, 0, 2])
            states.append(order(_lstm(order(gates), kernel[size:])))
        return tf.transpose(tf.concat(states, -1), [1, 0, 2])


@primitive("lstm")
def _lstm(gates: tf.Tensor, recurrent: tf.Tensor) -> tf.Tensor:
    """[L, B, 4 * hidden] to [L, B, hidden]. The gates are in the order input, forget, cell, output."""

    def step(state: tuple[tf.Tensor, tf.Tensor], inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        output, cell = state
        admit, keep, fresh, emit = tf.split(inputs + tf.matmul(output, recurrent), 4, -1)
        cell = tf.sigmoid(keep + 1) * cell + tf.sigmoid(admit) * tf.tanh(fresh)
        return tf.sigmoid(emit) * tf.tanh(cell), cell

    zeros = tf.zeros([tf.shape(gates)[1], recurrent.shape[0]])
    return tf.scan(step, gates, (zeros, zeros))[0]
