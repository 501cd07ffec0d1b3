"""A student with filters of three widths over the tokens."""

import tensorflow as tf

from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.packing import FlatTokens
from xltune.modeling.specs import Specs, dense_specs
from xltune.modeling.students.student import SequenceStudent, glorot_kernel

_FILTER_WIDTHS = (1, 3, 5)


class CNN(SequenceStudent):
    title = "CNN"
    parts = len(_FILTER_WIDTHS)

    def layer_specs(self) -> Specs:
        found: Specs = {}
        for span in _FILTER_WIDTHS:
            found |= dense_specs(f"student/filters_{span}", glorot_kernel(span * self.embedding_size, self.hidden_size))
        return found

    def states(self, weights: Tensors, x: tf.Tensor, tokens: FlatTokens) -> tf.Tensor:
        """Each tap of a filter is applied to all tokens, and then moved into place."""
        margin = max(_FILTER_WIDTHS) // 2
        taps = [tap for span in _FILTER_WIDTHS for tap in tf.split(weights[f"student/filters_{span}/kernel"], span)]
        responses = iter(tf.split(tf.matmul(x, tf.concat(taps, 1)), len(taps), 1))  # [T, hidden] each
        around = tf.pad(tokens.real, [[0, 0], [margin, margin]])
        in_text = {
            offset: tokens.flatten(around[:, margin + offset : margin + offset + tokens.length])[:, None]
            for offset in range(-margin, margin + 1)
        }
        states = []
        for span in _FILTER_WIDTHS:
            moved = [
                tf.roll(next(responses), -offset, 0) * in_text[offset] for offset in range(-(span // 2), span // 2 + 1)
            ]
            states.append(tf.nn.bias_add(tf.add_n(moved), weights[f"student/filters_{span}/bias"]))
        return tokens.pad(tf.nn.relu(tf.concat(states, -1)))
