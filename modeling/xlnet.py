"""XLNet's content stream (Yang et al. 2019), under the released checkpoints' variable names.

Dimensions are named as in `packing`. Positions are relative, so it makes no difference that padding is on the right
here and on the left in the original.
"""

from dataclasses import dataclass

import tensorflow as tf

from modeling.attention import attend_once, key_penalty, lay_out, probabilities
from modeling.configs import XLNetConfig
from modeling.layers import ACTIVATIONS, Tensors, dense, embed, layer_norm, project
from modeling.mode import Mode
from modeling.packing import Layout
from modeling.specs import Spec, Specs, dense_specs, layer_norm_specs

TABLE = "model/transformer/word_embedding/lookup_table"
SEGMENTS = 3  # first text, second text, <cls>
_ROOT = "model/transformer"
_SUMMARY = "model/sequnece_summary"  # sic


def new_kernel(config: XLNetConfig) -> Spec:
    return Spec((), config.init, config.init_std if config.init == "normal" else config.init_range)


def width(config: XLNetConfig) -> int:
    return config.d_model


def specs(config: XLNetConfig) -> Specs:
    kernel, size, by_head = new_kernel(config).sized, config.d_model, (config.n_head, config.d_head)

    def attention_specs(scope: str, parts: str) -> Specs:
        return {f"{scope}/{part}/kernel": kernel(size, *by_head) for part in parts} | layer_norm_specs(scope, size)

    found = {TABLE: kernel(config.n_token, size), f"{_ROOT}/seg_embed": kernel(config.n_layer, 2, *by_head)}
    for term in "wrs":
        found[f"{_ROOT}/r_{term}_bias"] = kernel(config.n_layer, *by_head) if config.untie_r else kernel(*by_head)
    for number in range(config.n_layer):
        scope = f"{_ROOT}/layer_{number}"
        found |= attention_specs(f"{scope}/rel_attn", "qkvro")
        found |= dense_specs(f"{scope}/ff/layer_1", kernel(size, config.d_inner))
        found |= dense_specs(f"{scope}/ff/layer_2", kernel(config.d_inner, size))
        found |= layer_norm_specs(f"{scope}/ff", size)
    if config.summary_type == "attn":
        found |= {f"{_SUMMARY}/summary_bias": kernel(size)} | attention_specs(f"{_SUMMARY}/abs_attn", "qkvo")
    if config.use_summ_proj:
        found |= dense_specs(f"{_SUMMARY}/summary", kernel(size, size))
    return found


def pooled(config: XLNetConfig, weights: Tensors, batch: Tensors, mode: Mode) -> tf.Tensor:
    """One vector an example, [B, D]. When it comes from one position, the last layer computes that position alone."""
    layout = lay_out(batch["input_ids"], batch["lengths"], mode)
    encoder = _Encoder(config, weights, layout, batch["segment_ids"], _encode_distances(config, layout, mode), mode)
    x = embed(weights[TABLE], layout.flatten(batch["input_ids"]))  # [T, D]
    x = mode.dropout(tf.cast(x, mode.dtype), config.dropout)
    last = config.n_layer - 1
    for number in range(last):
        x = encoder.feed_forward(number, x, encoder.attention(number, x))

    if config.summary_type in ("last", "first"):
        position = layout.lengths - 1 if config.summary_type == "last" else tf.zeros_like(layout.lengths)
        own = embed(x, layout.starts + position)
        summary = encoder.feed_forward(last, own, encoder.attention_at(last, position, own, x))
        summary = mode.dropout(summary, config.dropout)
    else:
        x = encoder.feed_forward(last, x, encoder.attention(last, x))
        summary = encoder.summarise(layout.pad(mode.dropout(x, config.dropout)))
    summary = tf.cast(summary, tf.float32)
    return tf.tanh(dense(weights, f"{_SUMMARY}/summary", summary)) if config.use_summ_proj else summary


def _encode_distances(config: XLNetConfig, layout: Layout, mode: Mode) -> tf.Tensor:
    """[2L, D]: row m encodes query position minus key position = L - m. The batch shares it, and its dropout."""
    distances = tf.cast(layout.length - tf.range(2 * layout.length), tf.float32)
    if config.clamp_len > 0:
        distances = tf.clip_by_value(distances, -config.clamp_len, config.clamp_len)
    angles = distances[:, None] * (1 / 10000 ** (tf.range(0, config.d_model, 2.0) / config.d_model))
    return mode.dropout(tf.cast(tf.concat([tf.sin(angles), tf.cos(angles)], -1), mode.dtype), config.dropout)


@dataclass(frozen=True)
class _Encoder:
    """The parts of a layer, over what one pass has in common."""

    config: XLNetConfig
    weights: Tensors
    layout: Layout
    segment_ids: tf.Tensor  # [B, L]
    distances: tf.Tensor  # [2L, D]
    mode: Mode

    def attention(self, number: int, x: tf.Tensor) -> tf.Tensor:
        """[T, D] to the context [T, H*K]."""
        config, layout, scale = self.config, self.layout, self.config.d_head**-0.5
        scope = f"{_ROOT}/layer_{number}/rel_attn"
        parts = [layout.split_heads(self._project(f"{scope}/{part}", x), config.n_head) for part in "qkv"]
        relative = self._relative_keys(scope)
        content_bias, position_bias, segment_bias, segment_gap = (t[:, None, None] for t in self._biases(number))
        flat_segments = layout.flatten(self.segment_ids)
        contexts = []
        for group, q, k, v in zip(layout.groups, *parts, strict=True):
            # The segment term and the padding penalty ride on the content product as four more columns,
            # which spares two passes over the [H, b, l, l] scores.
            segment = tf.one_hot(tf.gather(flat_segments, group.tokens), SEGMENTS, dtype=q.dtype)  # [b, l, 3]
            same_bonus = tf.reduce_sum((q + segment_bias) * segment_gap, -1, keepdims=True)  # [H, b, l, 1]
            key_columns = tf.concat([segment, tf.cast(key_penalty(group.real), q.dtype)[..., None]], -1)
            scores = tf.matmul(
                tf.concat([q + content_bias, same_bonus * segment, tf.ones_like(same_bonus)], -1) * scale,
                tf.concat([k, tf.tile(key_columns[None], [config.n_head, 1, 1, 1])], -1),
                transpose_b=True,
            )
            scores += _position_scores(q + position_bias, relative, layout.length)
            contexts.append(tf.matmul(probabilities(scores, config.dropatt, self.mode), v))
        return layout.merge_heads(contexts, config.n_head)

    def attention_at(self, number: int, position: tf.Tensor, own: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """The context [B, H*K] of the tokens `own` [B, D], which stand at `position` [B]."""
        config, layout, scale = self.config, self.layout, self.config.d_head**-0.5
        scope = f"{_ROOT}/layer_{number}/rel_attn"
        q = tf.reshape(self._project(f"{scope}/q", own), [-1, config.n_head, config.d_head])
        content_bias, position_bias, segment_bias, segment_gap = self._biases(number)

        by_distance = tf.einsum("bhk,hmk->bmh", q + position_bias, self._relative_keys(scope))  # [B, 2L, H]
        rows = (2 * tf.range(tf.size(position)) + 1) * layout.length - position
        by_key = embed(
            tf.reshape(by_distance, [-1, config.n_head]), tf.reshape(rows[:, None] + tf.range(layout.length), [-1])
        )
        offsets = tf.transpose(tf.reshape(by_key, [-1, layout.length, config.n_head]), [0, 2, 1])  # [B, H, L]
        same = tf.equal(self.segment_ids, tf.gather(self.segment_ids, position[:, None], batch_dims=1))
        same_bonus = tf.reduce_sum((q + segment_bias) * segment_gap, -1, keepdims=True)
        offsets += same_bonus * scale * tf.cast(same, q.dtype)[:, None]
        return self._attend_once(scope, q + content_bias, layout.pad(x), tf.cast(offsets, tf.float32))

    def feed_forward(self, number: int, x: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        """The rest of a layer, in which tokens do not meet."""
        config, scope = self.config, f"{_ROOT}/layer_{number}"
        x = self._normalise(f"{scope}/rel_attn", self._output(f"{scope}/rel_attn", context) + x)
        inner = ACTIVATIONS[config.ff_activation](dense(self.weights, f"{scope}/ff/layer_1", x))
        update = dense(self.weights, f"{scope}/ff/layer_2", self.mode.dropout(inner, config.dropout))
        return self._normalise(f"{scope}/ff", self.mode.dropout(update, config.dropout) + x)

    def summarise(self, states: tf.Tensor) -> tf.Tensor:
        """[B, L, D] to [B, D], over real tokens: their mean, or what a learned query attends to."""
        real = tf.cast(self.layout.real, states.dtype)[..., None]
        if self.config.summary_type == "mean":
            return tf.reduce_sum(states * real, 1) / tf.reduce_sum(real, 1)
        scope = f"{_SUMMARY}/abs_attn"
        seeds = tf.ones_like(real[:, 0]) * tf.cast(self.weights[f"{_SUMMARY}/summary_bias"], states.dtype)
        query = tf.reshape(self._project(f"{scope}/q", seeds), [-1, self.config.n_head, self.config.d_head])
        return self._normalise(scope, self._output(scope, self._attend_once(scope, query, states, 0.0)))

    def _attend_once(self, scope: str, query: tf.Tensor, states: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        context, _ = attend_once(
            query * self.config.d_head**-0.5,
            states,
            key_kernel=self.weights[f"{scope}/k/kernel"],
            value_kernel=self.weights[f"{scope}/v/kernel"],
            offsets=offsets + key_penalty(self.layout.real)[:, None],
            rate=self.config.dropatt,
            mode=self.mode,
        )
        return tf.reshape(context, [-1, self.config.n_head * self.config.d_head])

    def _biases(self, number: int) -> list[tf.Tensor]:
        """The three query biases, and the gap between "same segment" and "another", each [H, K].

        Softmax ignores what all keys share, so the gap is all that matters of the two segment embeddings.
        """
        biases = [self.weights[f"{_ROOT}/r_{term}_bias"] for term in "wrs"]
        same, other = tf.unstack(self.weights[f"{_ROOT}/seg_embed"][number])
        own = [bias[number] if self.config.untie_r else bias for bias in biases]
        return [tf.cast(t, self.mode.dtype) for t in (*own, same - other)]

    def _relative_keys(self, scope: str) -> tf.Tensor:
        """[H, 2L, K], scaled."""
        keys = tf.reshape(self._project(f"{scope}/r", self.distances), [-1, self.config.n_head, self.config.d_head])
        return tf.transpose(keys, [1, 0, 2]) * self.config.d_head**-0.5

    def _project(self, scope: str, x: tf.Tensor, *, transposed: bool = False) -> tf.Tensor:
        return project(x, tf.reshape(self.weights[f"{scope}/kernel"], [self.config.d_model, -1]), transposed=transposed)

    def _output(self, scope: str, context: tf.Tensor) -> tf.Tensor:
        return self.mode.dropout(self._project(f"{scope}/o", context, transposed=True), self.config.dropout)

    def _normalise(self, scope: str, x: tf.Tensor) -> tf.Tensor:
        return layer_norm(self.weights, scope, x, self.config.layer_norm_eps)


def _position_scores(query: tf.Tensor, relative: tf.Tensor, batch_length: tf.Tensor) -> tf.Tensor:
    """Scores [H, b, l, l] of queries [H, b, l, K] against the keys [H, 2L, K] of their distance to each position."""
    heads, examples, length, size = tf.unstack(tf.shape(query))
    near = relative[:, batch_length - length : batch_length + length]  # [H, 2l, K]
    by_distance = tf.matmul(tf.reshape(query, [heads, -1, size]), near, transpose_b=True)  # [H, b*l, 2l]
    # Query i needs the columns from l - i on. Read as rows that are one shorter, all of these start at column 0.
    shifted = tf.slice(tf.reshape(by_distance, [heads * examples, -1]), [0, length], [-1, -1])
    rows = tf.reshape(shifted, [-1, 2 * length - 1])
    return tf.reshape(tf.slice(rows, [0, 0], [-1, length]), [heads, examples, length, length])
