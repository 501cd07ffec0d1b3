import gc
import weakref

import numpy as np
import tensorflow as tf

from xltune.modeling.ops.gradients import own_gradient, taking_gradients
from xltune.modeling.ops.layers import ACTIVATIONS, embed, layer_norm


def gradients_in_graph(function, *inputs):
    def traced(*inputs):
        with taking_gradients():
            return tf.gradients(tf.sin(function(*inputs)), inputs)

    return tf.function(traced, autograph=False)(*inputs)


def test_a_graph_takes_the_hand_written_gradient():
    doubled = own_gradient(lambda x: (2 * x, lambda grad: 7 * grad))
    assert gradients_in_graph(doubled, tf.constant(0.0))[0] == 7


def test_the_hand_written_gradients_are_those_of_the_plain_forms():
    rng, ids = np.random.default_rng(0), tf.constant([2, 0, 2])
    inputs = [tf.constant(rng.normal(size=shape), tf.float32) for shape in ([4, 5], [5], [5])]

    def ours(table, gamma, beta):
        x = layer_norm({"a/LayerNorm/gamma": gamma, "a/LayerNorm/beta": beta}, "a", embed(table, ids), 1e-6)
        return ACTIVATIONS["gelu_erf"](x) + ACTIVATIONS["gelu_tanh"](-x)

    def plain(table, gamma, beta):
        x = tf.one_hot(ids, 4) @ table
        x = tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keepdims=True), beta, gamma, 1e-6)
        return tf.nn.gelu(x) + tf.nn.gelu(-x, approximate=True)

    for found, expected in zip(gradients_in_graph(ours, *inputs), gradients_in_graph(plain, *inputs), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_graph_with_them_is_freed():
    with (graph := tf.Graph()).as_default(), taking_gradients():
        tf.gradients(ACTIVATIONS["gelu_erf"](x := tf.constant([1.0])), x)
    reference = weakref.ref(graph)
    del graph, x
    gc.collect()
    assert reference() is None
