"""BERT (Devlin et al. 2019), under the released checkpoints' variable names. Dimensions are named as in `packing`."""

import tensorflow as tf

from modeling.attention import attend_once, key_penalty, lay_out, probabilities
from modeling.configs import BertConfig
from modeling.layers import ACTIVATIONS, Tensors, dense, embed, layer_norm, project
from modeling.mode import Mode
from modeling.packing import Layout
from modeling.specs import Spec, Specs, dense_specs, layer_norm_specs

TABLE = "bert/embeddings/word_embeddings"


def new_kernel(config: BertConfig) -> Spec:
    return Spec((), "truncated_normal", config.initializer_range)


def width(config: BertConfig) -> int:
    return config.hidden_size


def specs(config: BertConfig) -> Specs:
    kernel, size, inner = new_kernel(config).sized, config.hidden_size, config.intermediate_size
    found = {
        TABLE: kernel(config.vocab_size, size),
        "bert/embeddings/position_embeddings": kernel(config.max_position_embeddings, size),
        "bert/embeddings/token_type_embeddings": kernel(config.type_vocab_size, size),
        **layer_norm_specs("bert/embeddings", size),
    }
    for scope in _layers(config):
        for part in ("self/query", "self/key", "self/value", "output/dense"):
            found |= dense_specs(f"{scope}/attention/{part}", kernel(size, size))
        found |= layer_norm_specs(f"{scope}/attention/output", size)
        found |= dense_specs(f"{scope}/intermediate/dense", kernel(size, inner))
        found |= dense_specs(f"{scope}/output/dense", kernel(inner, size))
        found |= layer_norm_specs(f"{scope}/output", size)
    return found | dense_specs("bert/pooler/dense", kernel(size, size))


def pooled(config: BertConfig, weights: Tensors, batch: Tensors, mode: Mode) -> tf.Tensor:
    """One vector an example, [B, D]. Only [CLS] reaches it, so the last layer computes that position alone."""
    *lower, last = _layers(config)
    x, layout = _encode(config, weights, batch, lower, mode)
    first = embed(x, layout.starts)
    context = _attention_of_first(config, weights, f"{last}/attention/self", first, x, layout, mode)
    return _pool(weights, _feed_forward(config, weights, last, first, context, mode))


def states_at(
    config: BertConfig, weights: Tensors, batch: Tensors, positions: tf.Tensor, mode: Mode
) -> tuple[tf.Tensor, tf.Tensor]:
    """The last layer's states at `positions` [B, P], as [B*P, D], and the pooled vectors [B, D]."""
    *lower, last = _layers(config)
    x, layout = _encode(config, weights, batch, lower, mode)
    context = _attention(config, weights, f"{last}/attention/self", x, layout, mode)
    wanted = tf.concat([layout.starts, tf.reshape(layout.starts[:, None] + positions, [-1])], 0)
    x = _feed_forward(config, weights, last, embed(x, wanted), embed(context, wanted), mode)
    examples = tf.size(layout.starts)
    return x[examples:], _pool(weights, x[:examples])


def _layers(config: BertConfig) -> list[str]:
    return [f"bert/encoder/layer_{number}" for number in range(config.num_hidden_layers)]


def _encode(
    config: BertConfig, weights: Tensors, batch: Tensors, layers: list[str], mode: Mode
) -> tuple[tf.Tensor, Layout]:
    ids = batch["input_ids"]
    layout = lay_out(ids, batch["lengths"], mode)
    positions = batch["position_ids"] if "position_ids" in batch else tf.zeros_like(ids) + tf.range(layout.length)
    x = (  # [T, D]
        embed(weights[TABLE], layout.flatten(ids))
        + embed(weights["bert/embeddings/token_type_embeddings"], layout.flatten(batch["segment_ids"]))
        + embed(weights["bert/embeddings/position_embeddings"], layout.flatten(positions))
    )
    x = layer_norm(weights, "bert/embeddings", x, config.layer_norm_eps)
    x = mode.dropout(tf.cast(x, mode.dtype), config.hidden_dropout_prob)
    for scope in layers:
        context = _attention(config, weights, f"{scope}/attention/self", x, layout, mode)
        x = _feed_forward(config, weights, scope, x, context, mode)
    return x, layout


def _attention(config: BertConfig, weights: Tensors, scope: str, x: tf.Tensor, layout: Layout, mode: Mode) -> tf.Tensor:
    heads = config.num_attention_heads
    query = dense(weights, f"{scope}/query", x) * (config.hidden_size // heads) ** -0.5
    key = project(x, weights[f"{scope}/key/kernel"])  # its bias moves all scores of a query alike: softmax ignores it
    value = dense(weights, f"{scope}/value", x)
    contexts = []
    for group, q, k, v in zip(layout.groups, *(layout.split_heads(t, heads) for t in (query, key, value)), strict=True):
        scores = tf.matmul(q, k, transpose_b=True) + tf.cast(key_penalty(group.real), q.dtype)[:, None]  # [H, b, l, l]
        contexts.append(tf.matmul(probabilities(scores, config.attention_probs_dropout_prob, mode), v))
    return layout.merge_heads(contexts, heads)  # [T, D]


def _attention_of_first(
    config: BertConfig, weights: Tensors, scope: str, first: tf.Tensor, x: tf.Tensor, layout: Layout, mode: Mode
) -> tf.Tensor:
    by_head = [-1, config.num_attention_heads, config.hidden_size // config.num_attention_heads]
    context, attended = attend_once(
        tf.reshape(dense(weights, f"{scope}/query", first), by_head) * by_head[2] ** -0.5,
        layout.pad(x),
        key_kernel=tf.reshape(weights[f"{scope}/key/kernel"], by_head),
        value_kernel=tf.reshape(weights[f"{scope}/value/kernel"], by_head),
        offsets=key_penalty(layout.real)[:, None],
        rate=config.attention_probs_dropout_prob,
        mode=mode,
    )
    bias = tf.cast(tf.reshape(weights[f"{scope}/value/bias"], by_head), x.dtype)
    context += bias * tf.reduce_sum(attended, -1, keepdims=True)  # after dropout the sum is not 1
    return tf.reshape(context, [-1, config.hidden_size])


def _feed_forward(
    config: BertConfig, weights: Tensors, scope: str, x: tf.Tensor, context: tf.Tensor, mode: Mode
) -> tf.Tensor:
    """The rest of a layer, in which tokens do not meet."""

    def add_and_normalise(part: str, x: tf.Tensor, update: tf.Tensor) -> tf.Tensor:
        update = mode.dropout(dense(weights, f"{scope}/{part}/dense", update), config.hidden_dropout_prob)
        return layer_norm(weights, f"{scope}/{part}", update + x, config.layer_norm_eps)

    x = add_and_normalise("attention/output", x, context)
    inner = ACTIVATIONS[config.hidden_act](dense(weights, f"{scope}/intermediate/dense", x))
    return add_and_normalise("output", x, inner)


def _pool(weights: Tensors, first: tf.Tensor) -> tf.Tensor:
    return tf.tanh(dense(weights, "bert/pooler/dense", tf.cast(first, tf.float32)))
