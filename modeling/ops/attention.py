"""Attention, as far as the families share it. Dimensions are named as in `packing`."""

from collections.abc import Sequence

import tensorflow as tf

from xltune.modeling.ops.mode import Mode
from xltune.modeling.ops.packing import FlatTokens, Packed, Padded
from xltune.modeling.ops.primitives import noted

_TRAINING_GROUPS = 3  # more groups save less padding than their extra operations cost


def lay_out(input_ids: tf.Tensor, lengths: tf.Tensor, mode: Mode) -> FlatTokens:
    length = input_ids.shape[1] or tf.shape(input_ids)[1]
    if mode.padded:
        return Padded(lengths, length)
    # Batches for prediction come sorted by length, so one group is enough.
    return Packed(lengths, length, 1 if mode.noise is None else _TRAINING_GROUPS)


def key_penalty(real: tf.Tensor) -> tf.Tensor:
    """Added to scores, it leaves padding a probability of exactly zero."""
    return (real - 1.0) * 1e9


def probabilities(scores: tf.Tensor, rate: float, mode: Mode) -> tf.Tensor:
    return mode.dropout(tf.cast(tf.nn.softmax(tf.cast(scores, tf.float32)), scores.dtype), rate)


def key_distances(tokens: FlatTokens) -> list[tf.Tensor]:
    """One [l, l] a group: the key's position minus the query's."""
    positions = (tf.range(tf.shape(group.real)[1]) for group in tokens.groups)
    return [position - position[:, None] for position in positions]


def attend(
    tokens: FlatTokens,
    query: tf.Tensor,  # [T, D]
    key: tf.Tensor,
    value: tf.Tensor,
    *,
    heads: int,
    offsets: Sequence[tf.Tensor] = (),  # one [H or 1, 1, l, l] a group, added to the scores
    rate: float,
    mode: Mode,
) -> tf.Tensor:
    """Attention of every token to those of its example: the context [T, D]."""
    scaled = query * (query.shape[-1] // heads) ** -0.5
    contexts, by_head = [], [tokens.split_heads(part, heads) for part in (scaled, key, value)]
    for number, (group, q, k, v) in enumerate(zip(tokens.groups, *by_head, strict=True)):
        scores = tf.matmul(q, k, transpose_b=True) + tf.cast(key_penalty(group.real), q.dtype)[:, None]  # [H, b, l, l]
        if offsets:
            scores += tf.cast(offsets[number], q.dtype)
        contexts.append(tf.matmul(probabilities(scores, rate, mode), v))
    context = tokens.merge_heads(contexts, heads)
    return (
        context if offsets else noted("attention", context, query, key, value, tokens.lengths, heads, query.shape[-1])
    )


def attend_once(
    query: tf.Tensor,  # [B, H, K], already scaled
    states: tf.Tensor,  # [B, L, D]
    *,
    key_kernel: tf.Tensor,  # [D, H, K]
    value_kernel: tf.Tensor,  # [D, H, K]
    offsets: tf.Tensor,  # [B, H or 1, L], added to the scores
    rate: float,
    mode: Mode,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Attention for one query an example: the context [B, H, K], and the probabilities [B, H, L].

    The key kernel is applied to the query and the value kernel to the mixed states, so no token is projected.
    """
    probe = tf.einsum("bhk,dhk->bhd", query, tf.cast(key_kernel, query.dtype))
    scores = tf.matmul(probe, states, transpose_b=True) + tf.cast(offsets, query.dtype)
    weights = probabilities(scores, rate, mode)
    return tf.einsum("bhd,dhk->bhk", tf.matmul(weights, states), tf.cast(value_kernel, query.dtype)), weights
