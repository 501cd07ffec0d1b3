"""BERT and XLNet as their papers give them: padded, every position of every layer, float64, plain autodiff.

`drop(x, rate)` stands at every place where the originals have dropout.
"""

import math

import numpy as np
import tensorflow as tf

ACTIVATIONS = {
    "gelu_erf": lambda x: x * (1 + tf.math.erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + tf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "relu": tf.nn.relu,
    "tanh": tf.tanh,
    "linear": lambda x: x,
}


def keep(x, rate):
    return x


def dense(w, scope, x):
    return x @ w[f"{scope}/kernel"] + w[f"{scope}/bias"]


def normalise(w, scope, x, epsilon):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    unit = centred / tf.sqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + epsilon)
    return unit * w[f"{scope}/LayerNorm/gamma"] + w[f"{scope}/LayerNorm/beta"]


def look_up(table, ids):
    return tf.constant(np.eye(table.shape[0])[ids]) @ table


def bert(config, w, batch, drop=keep):
    """The last layer's states [B, L, D] and the pooled vectors."""
    ids, heads, epsilon = batch["input_ids"], config.num_attention_heads, config.layer_norm_eps
    examples, length = ids.shape
    padding = np.arange(length) >= batch["lengths"][:, None]
    x = look_up(w["bert/embeddings/word_embeddings"], ids)
    x += look_up(w["bert/embeddings/token_type_embeddings"], batch["segment_ids"])
    x += look_up(w["bert/embeddings/position_embeddings"], batch.get("position_ids", np.arange(length)))
    x = drop(normalise(w, "bert/embeddings", x, epsilon), config.hidden_dropout_prob)
    for number in range(config.num_hidden_layers):
        scope = f"bert/encoder/layer_{number}"
        q, k, v = (
            tf.reshape(dense(w, f"{scope}/attention/self/{part}", x), [examples, length, heads, -1])
            for part in ("query", "key", "value")
        )
        scores = tf.einsum("bihk,bjhk->bhij", q, k) / math.sqrt(q.shape[-1]) - 10000.0 * padding[:, None, None]
        attention = drop(tf.nn.softmax(scores), config.attention_probs_dropout_prob)
        context = tf.reshape(tf.einsum("bhij,bjhk->bihk", attention, v), x.shape)
        update = drop(dense(w, f"{scope}/attention/output/dense", context), config.hidden_dropout_prob)
        x = normalise(w, f"{scope}/attention/output", x + update, epsilon)
        inner = ACTIVATIONS[config.hidden_act](dense(w, f"{scope}/intermediate/dense", x))
        update = drop(dense(w, f"{scope}/output/dense", inner), config.hidden_dropout_prob)
        x = normalise(w, f"{scope}/output", x + update, epsilon)
    return x, tf.tanh(dense(w, "bert/pooler/dense", x[:, 0]))


def xlnet(config, w, batch, drop=keep):
    """The last layer's states, padded on the left as in the original, and the summaries."""
    root, epsilon, length = "model/transformer", config.layer_norm_eps, batch["input_ids"].shape[1]
    gaps = length - batch["lengths"]
    ids, segments = (
        np.stack([np.roll(row, gap) for row, gap in zip(batch[key], gaps, strict=True)])
        for key in ("input_ids", "segment_ids")
    )
    padding = np.arange(length) < gaps[:, None]
    distance = np.arange(length)[:, None] - np.arange(length)
    if config.clamp_len > 0:
        distance = distance.clip(-config.clamp_len, config.clamp_len)
    angles = distance[..., None] / 10000 ** (np.arange(0, config.d_model, 2) / config.d_model)
    encoding = drop(tf.constant(np.concatenate([np.sin(angles), np.cos(angles)], -1)), config.dropout)  # [L, L, D]
    other_segment = tf.constant(np.eye(2)[(segments[:, :, None] != segments[:, None]).astype(int)])  # [B, L, L, 2]

    def by_head(scope, x):
        return tf.einsum("bid,dhk->bihk", x, w[f"{scope}/kernel"])

    def attend(scope, scores, v):
        attention = tf.nn.softmax(scores / math.sqrt(config.d_head) - 1e30 * padding[:, None, None])
        context = tf.einsum("bhij,bjhk->bihk", drop(attention, config.dropatt), v)
        return drop(tf.einsum("bihk,dhk->bid", context, w[f"{scope}/o/kernel"]), config.dropout)

    x = drop(look_up(w[f"{root}/word_embedding/lookup_table"], ids), config.dropout)
    for number in range(config.n_layer):
        scope = f"{root}/layer_{number}/rel_attn"
        bias = {t: w[f"{root}/r_{t}_bias"][number] if config.untie_r else w[f"{root}/r_{t}_bias"] for t in "wrs"}
        q, k, v = (by_head(f"{scope}/{part}", x) for part in "qkv")
        by_segment = tf.einsum("bihk,shk->bhis", q + bias["s"], w[f"{root}/seg_embed"][number])
        scores = (
            tf.einsum("bihk,bjhk->bhij", q + bias["w"], k)
            + tf.einsum("bihk,ijhk->bhij", q + bias["r"], by_head(f"{scope}/r", encoding))
            + tf.einsum("bhis,bijs->bhij", by_segment, other_segment)
        )
        x = normalise(w, scope, x + attend(scope, scores, v), epsilon)
        scope = f"{root}/layer_{number}/ff"
        inner = drop(ACTIVATIONS[config.ff_activation](dense(w, f"{scope}/layer_1", x)), config.dropout)
        x = normalise(w, scope, x + drop(dense(w, f"{scope}/layer_2", inner), config.dropout), epsilon)
    x = drop(x, config.dropout)

    scope = "model/sequnece_summary"
    if config.summary_type == "attn":
        query = by_head(f"{scope}/abs_attn/q", w[f"{scope}/summary_bias"] * tf.ones_like(x[:, :1]))
        scores = tf.einsum("bihk,bjhk->bhij", query, by_head(f"{scope}/abs_attn/k", x))
        attended = attend(f"{scope}/abs_attn", scores, by_head(f"{scope}/abs_attn/v", x))
        summary = normalise(w, f"{scope}/abs_attn", attended, epsilon)[:, 0]
    else:
        shares = {
            "last": np.eye(length)[np.full(len(ids), -1)],
            "first": np.eye(length)[gaps],
            "mean": ~padding / batch["lengths"][:, None],
        }
        summary = tf.reduce_sum(x * shares[config.summary_type][..., None], 1)
    return x, tf.tanh(dense(w, f"{scope}/summary", summary)) if config.use_summ_proj else summary
