"""A linear model of the tokens, and pairs of neighbouring tokens, that an example holds.

Each known n-gram has a scale. An example's features are the scales of its distinct n-grams, brought to unit length.
All shapes are static, so it runs on every engine.

    B examples   L the batch's length   G known n-grams
"""

import tensorflow as tf

from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.primitives import primitive
from xltune.modeling.specs import Spec, Specs, marked
from xltune.predictor.ngrams import KERNEL, NO_TOKEN, SCALES, TOKENS, ngram_key


def ngram_specs(count: int, outputs: int) -> Specs:
    """`TOKENS` has each n-gram's two ids, in sorted order. Like all weights they are floats, exact below 2**24."""
    specs = {TOKENS: Spec((count, 2)), SCALES: Spec((count,)), KERNEL: Spec((count, outputs))}
    return marked(specs, role="classifier", trains=False)


def ngram_logits(weights: Tensors, batch: Tensors, *, padded: bool = False) -> tf.Tensor:
    """What the n-grams add to each example's logits, [B, outputs]. `padded` says that XLA may compile it."""
    ids, lengths = tf.cast(batch["input_ids"], tf.int64), batch["lengths"]
    tokens = tf.cast(weights[TOKENS], tf.int64)
    keys = tf.concat([ngram_key(ids, NO_TOKEN), ngram_key(ids, tf.roll(ids, -1, 1))], 1)  # [B, 2L]
    is_real = tf.concat([tf.sequence_mask(lengths - last, tf.shape(ids)[1]) for last in (0, 1)], 1)
    rows = tf.sort(tf.where(is_real, _rows_of(keys, ngram_key(tokens[:, 0], tokens[:, 1]), padded), -1), 1)
    # After sorting, a row above the one before it is a known n-gram's first occurrence. Only those count.
    is_first = rows > tf.pad(rows[:, :-1], [[0, 0], [1, 0]], constant_values=-1)
    rows = tf.maximum(rows, 0)
    features = tf.math.l2_normalize(tf.gather(weights[SCALES], rows) * tf.cast(is_first, tf.float32), 1)
    return tf.matmul(features[:, None], tf.gather(weights[KERNEL], rows))[:, 0]


@primitive("lookup")
def _rows_of(keys: tf.Tensor, known: tf.Tensor, padded: bool) -> tf.Tensor:
    """The place of each key among the `known` ones [G], which are sorted, or -1 if it is not among them."""
    # tf.searchsorted is the faster on a CPU, but XLA compiles it to a comparison of every key with every known one.
    if padded:
        rows = _binary_search(keys, known)
    else:
        rows = tf.reshape(tf.searchsorted(known, tf.reshape(keys, [-1])), tf.shape(keys))
        rows = tf.minimum(rows, known.shape[0] - 1)
    return tf.where(tf.equal(tf.gather(known, rows), keys), rows, -1)


def _binary_search(keys: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
    """For all keys at once, the place of the last known one that is not above the key, or else 0."""
    rows, candidates = tf.zeros_like(keys, tf.int32), known.shape[0]
    while candidates > 1:  # a key's place is one of that many, from `rows` on
        middle = rows + candidates // 2
        rows = tf.where(tf.gather(known, middle) <= keys, middle, rows)
        candidates -= candidates // 2
    return rows
