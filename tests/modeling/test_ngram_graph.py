import math
import re

import numpy as np
import pytest
import tensorflow as tf

from xltune.modeling.ngram_graph import KERNEL, SCALES, TOKENS, _rows_of
from xltune.modeling.ops.mode import Mode
from xltune.modeling.students.ngram import NGram


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(("count", "compiled"), [*((n, False) for n in (1, 2, 3, 7, 8, 9, 1000)), (1000, True)])
def test_the_lookup_finds_what_numpy_does(count, compiled, padded):
    known = np.sort(np.random.default_rng(count).choice(3 * count, count, replace=False)) + 2**40
    keys = np.arange(-1, 3 * count + 1)[None] + 2**40  # each known one, the gaps, and both ends
    found = tf.function(_rows_of, jit_compile=compiled, autograph=False)(tf.constant(keys), tf.constant(known), padded)
    np.testing.assert_array_equal(found, np.where(np.isin(keys, known), np.searchsorted(known, keys), -1))


def test_under_xla_no_array_has_a_value_for_each_key_and_known_ngram():
    count, examples, length = 5000, 4, 16
    weights = {TOKENS: tf.zeros((count, 2)), SCALES: tf.ones(count), KERNEL: tf.ones((count, 3))}
    batch = {"input_ids": tf.ones((examples, length), tf.int32), "lengths": tf.fill([examples], length)}
    student = NGram(architecture="ngram", vocab_size=9, hidden_size=3, count=count)
    compiled = tf.function(lambda *given: student.pooled(*given, Mode(padded=True)), jit_compile=True, autograph=False)
    program = compiled.experimental_get_compiler_ir(weights, batch)(stage="hlo")
    sizes = [math.prod(map(int, shape.split(","))) for shape in re.findall(r"\w\[([\d,]+)\]", program)]
    assert max(sizes) == count * 3  # the kernel
