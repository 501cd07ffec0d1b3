"""XLNet's content stream (Yang et al. 2019), under the released checkpoints' variable names.

Dimensions are named as in `packing`. Positions are relative, so it makes no difference that padding is on the right
here and on the left in the original.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import tensorflow as tf

from xltune.data.features import XLNET_LAYOUT
from xltune.data.tokenizers.spiece import SentencePiece
from xltune.data.tokenizers.tokenizer_json import TokenizerJson
from xltune.modeling.family import Family, HuggingFaceForm
from xltune.modeling.network import AnyInt, Encoder, Rate
from xltune.modeling.ops.attention import attend_once, key_penalty, probabilities
from xltune.modeling.ops.layers import ACTIVATIONS, Activation, Tensors, dense, embed, layer_norm, project
from xltune.modeling.ops.mode import Mode
from xltune.modeling.ops.packing import FlatTokens
from xltune.modeling.pooling import Pooler, Projection
from xltune.modeling.specs import EMBEDDINGS, Spec, Specs, dense_specs, layer_norm_specs, marked
from xltune.modeling.weight_names import Name, dense_names, layer_norm_names
from xltune.processors.errors import CannotExpress

_SEGMENTS = 3  # first text, second text, <cls>
_ROOT = "model/transformer"
_SUMMARY = "model/sequnece_summary"  # sic


@dataclass(frozen=True, kw_only=True)
class XLNetConfig(Encoder):
    family: ClassVar[str] = "xlnet"
    table: ClassVar[str] = f"{_ROOT}/word_embedding/lookup_table"
    cls_position = "last"

    n_token: int
    n_layer: int
    d_model: int
    n_head: int
    d_head: int
    d_inner: int
    ff_activation: Activation = "gelu_tanh"
    untie_r: bool = True
    layer_norm_eps: float = 1e-12
    # The original takes the rest from flags of the same names; a Hugging Face config holds some of them.
    clamp_len: AnyInt = -1
    summary_type: Literal["last", "first", "mean", "attn"] = "last"
    use_summ_proj: bool = True
    dropout: Rate = 0.1
    dropatt: Rate = 0.1
    init: Literal["normal", "uniform"] = "normal"
    init_std: float = 0.02
    init_range: float = 0.1

    @property
    def vocab_size(self) -> int:
        return self.n_token

    @property
    def width(self) -> int:
        return self.d_model

    @property
    def head_dropout(self) -> float:
        return self.dropout

    @property
    def family_pooler(self) -> Pooler:
        tokens = "mean" if self.summary_type == "attn" else self.summary_type  # `summary` then weighs the tokens
        return Pooler(tokens, Projection(f"{_SUMMARY}/summary") if self.use_summ_proj else None)

    def new_kernel(self, *shape: int) -> Spec:
        return Spec(shape, self.init, self.init_std if self.init == "normal" else self.init_range)

    def encoder_specs(self) -> Specs:
        kernel, size, by_head = self.new_kernel, self.d_model, (self.n_head, self.d_head)

        def attention_specs(scope: str, parts: str) -> Specs:
            return {f"{scope}/{part}/kernel": kernel(size, *by_head) for part in parts} | layer_norm_specs(scope, size)

        found = marked({self.table: kernel(self.n_token, size)}, layer=EMBEDDINGS)
        found[f"{_ROOT}/seg_embed"] = kernel(self.n_layer, 2, *by_head)
        for term in "wrs":  # unlike other biases, these decay in the original
            found[f"{_ROOT}/r_{term}_bias"] = kernel(self.n_layer, *by_head) if self.untie_r else kernel(*by_head)
        for number in range(self.n_layer):
            scope = f"{_ROOT}/layer_{number}"
            layer = attention_specs(f"{scope}/rel_attn", "qkvro")
            layer |= dense_specs(f"{scope}/ff/layer_1", kernel(size, self.d_inner))
            layer |= dense_specs(f"{scope}/ff/layer_2", kernel(self.d_inner, size))
            found |= marked(layer | layer_norm_specs(f"{scope}/ff", size), layer=number)
        if self.summary_type == "attn" and self.pooling == "family":
            query = {f"{_SUMMARY}/summary_bias": replace(kernel(size), decays=False)}
            found |= marked(query | attention_specs(f"{_SUMMARY}/abs_attn", "qkvo"), role="pooler")
        return found

    def states(self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode) -> tf.Tensor:
        return _Pass(self, weights, batch, tokens, mode).states()

    def state_at(
        self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode, position: tf.Tensor
    ) -> tf.Tensor:
        run, last = _Pass(self, weights, batch, tokens, mode), self.n_layer - 1
        x = run.through_layers(last)
        own = embed(x, tokens.starts + position)
        return mode.dropout(run.feed_forward(last, own, run.attention_at(last, position, own, x)), self.dropout)

    def summary(self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode) -> tf.Tensor:
        if self.summary_type == "attn" and self.pooling == "family":
            return _Pass(self, weights, batch, tokens, mode).attended_summary()
        return super().summary(weights, batch, tokens, mode)


def _encode_distances(config: XLNetConfig, tokens: FlatTokens, mode: Mode) -> tf.Tensor:
    """[2L, D]: row m encodes query position minus key position = L - m. The batch shares it, and its dropout."""
    distances = tf.cast(tokens.length - tf.range(2 * tokens.length), tf.float32)
    if config.clamp_len > 0:
        distances = tf.clip_by_value(distances, -config.clamp_len, config.clamp_len)
    angles = distances[:, None] * (1 / 10000 ** (tf.range(0, config.d_model, 2.0) / config.d_model))
    return mode.dropout(tf.cast(tf.concat([tf.sin(angles), tf.cos(angles)], -1), mode.dtype), config.dropout)


class _Pass:
    """The parts of a layer, over what one pass has in common."""

    def __init__(self, config: XLNetConfig, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode) -> None:
        self.config, self.weights, self.tokens, self.mode = config, weights, tokens, mode
        self.input_ids, self.segment_ids = batch["input_ids"], batch["segment_ids"]  # [B, L]
        if not config.reads_segments:
            self.segment_ids = tf.zeros_like(self.segment_ids)
        self.distances = _encode_distances(config, tokens, mode)

    def through_layers(self, count: int) -> tf.Tensor:
        x = embed(self.weights[self.config.table], self.tokens.flatten(self.input_ids))  # [T, D]
        x = self.mode.dropout(tf.cast(x, self.mode.dtype), self.config.dropout)
        for number in range(count):
            x = self.feed_forward(number, x, self.attention(number, x))
        return x

    def states(self) -> tf.Tensor:
        return self.mode.dropout(self.through_layers(self.config.n_layer), self.config.dropout)

    def attention(self, number: int, x: tf.Tensor) -> tf.Tensor:
        """[T, D] to the context [T, H*K]."""
        config, tokens, scale = self.config, self.tokens, self.config.d_head**-0.5
        scope = f"{_ROOT}/layer_{number}/rel_attn"
        parts = [tokens.split_heads(self._project(f"{scope}/{part}", x), config.n_head) for part in "qkv"]
        relative = self._relative_keys(scope)
        content_bias, position_bias, segment_bias, segment_gap = (t[:, None, None] for t in self._biases(number))
        flat_segments = tokens.flatten(self.segment_ids)
        contexts = []
        for group, q, k, v in zip(tokens.groups, *parts, strict=True):
            # The segment term and the padding penalty ride on the content product as four more columns,
            # which spares two passes over the [H, b, l, l] scores.
            segment = tf.one_hot(tf.gather(flat_segments, group.tokens), _SEGMENTS, dtype=q.dtype)  # [b, l, 3]
            same_bonus = tf.reduce_sum((q + segment_bias) * segment_gap, -1, keepdims=True)  # [H, b, l, 1]
            key_columns = tf.concat([segment, tf.cast(key_penalty(group.real), q.dtype)[..., None]], -1)
            scores = tf.matmul(
                tf.concat([q + content_bias, same_bonus * segment, tf.ones_like(same_bonus)], -1) * scale,
                tf.concat([k, tf.tile(key_columns[None], [config.n_head, 1, 1, 1])], -1),
                transpose_b=True,
            )
            scores += _position_scores(q + position_bias, relative, tokens.length)
            contexts.append(tf.matmul(probabilities(scores, config.dropatt, self.mode), v))
        return tokens.merge_heads(contexts, config.n_head)

    def attention_at(self, number: int, position: tf.Tensor, own: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """The context [B, H*K] of the tokens `own` [B, D], which stand at `position` [B]."""
        config, tokens, scale = self.config, self.tokens, self.config.d_head**-0.5
        scope = f"{_ROOT}/layer_{number}/rel_attn"
        q = tf.reshape(self._project(f"{scope}/q", own), [-1, config.n_head, config.d_head])
        content_bias, position_bias, segment_bias, segment_gap = self._biases(number)

        by_distance = tf.einsum("bhk,hmk->bmh", q + position_bias, self._relative_keys(scope))  # [B, 2L, H]
        rows = (2 * tf.range(tf.size(position)) + 1) * tokens.length - position
        by_key = embed(
            tf.reshape(by_distance, [-1, config.n_head]), tf.reshape(rows[:, None] + tf.range(tokens.length), [-1])
        )
        offsets = tf.transpose(tf.reshape(by_key, [-1, tokens.length, config.n_head]), [0, 2, 1])  # [B, H, L]
        same = tf.equal(self.segment_ids, tf.gather(self.segment_ids, position[:, None], batch_dims=1))
        same_bonus = tf.reduce_sum((q + segment_bias) * segment_gap, -1, keepdims=True)
        offsets += same_bonus * scale * tf.cast(same, q.dtype)[:, None]
        return self._attend_once(scope, q + content_bias, tokens.pad(x), tf.cast(offsets, tf.float32))

    def feed_forward(self, number: int, x: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        """The rest of a layer, in which tokens do not meet."""
        config, scope = self.config, f"{_ROOT}/layer_{number}"
        x = self._normalise(f"{scope}/rel_attn", self._output(f"{scope}/rel_attn", context) + x)
        inner = ACTIVATIONS[config.ff_activation](dense(self.weights, f"{scope}/ff/layer_1", x))
        update = dense(self.weights, f"{scope}/ff/layer_2", self.mode.dropout(inner, config.dropout))
        return self._normalise(f"{scope}/ff", self.mode.dropout(update, config.dropout) + x)

    def attended_summary(self) -> tf.Tensor:
        """What a learned query attends to, [B, D]."""
        scope, states = f"{_SUMMARY}/abs_attn", self.tokens.pad(self.states())
        seeds = tf.ones_like(states[:, 0, :1]) * tf.cast(self.weights[f"{_SUMMARY}/summary_bias"], states.dtype)
        query = tf.reshape(self._project(f"{scope}/q", seeds), [-1, self.config.n_head, self.config.d_head])
        return self._normalise(scope, self._output(scope, self._attend_once(scope, query, states, 0.0)))

    def _attend_once(self, scope: str, query: tf.Tensor, states: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        context, _ = attend_once(
            query * self.config.d_head**-0.5,
            states,
            key_kernel=self.weights[f"{scope}/k/kernel"],
            value_kernel=self.weights[f"{scope}/v/kernel"],
            offsets=offsets + key_penalty(self.tokens.real)[:, None],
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


def _read_options(content: dict[str, Any]) -> dict[str, Any]:
    """Fills in what a Hugging Face config leaves to Transformers."""
    if "summary_use_proj" in content or "summary_activation" in content:
        # The original's tanh is part of the projection; Transformers applies its activation even without one.
        supported = "tanh" if content.get("summary_use_proj", True) else "linear"
        if (activation := content.get("summary_activation", "tanh") or "linear") != supported:
            raise ValueError(f'sets summary_activation to "{activation}", and only "{supported}" is supported')
    if not content.keys() & {"model_type", "architectures"}:
        return content
    width, heads = content.get("d_model"), content.get("n_head")
    head_width = width // heads if isinstance(width, int) and isinstance(heads, int) and heads > 0 else None
    content = {"dropatt": content.get("dropout"), "d_head": head_width} | content
    if content.get("summary_type") == "cls_index":
        content["summary_type"] = "last"  # A classifier gives no index, and the default one is the last.
    return content


def _huggingface_additions(config: XLNetConfig, is_classifier: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    if config.n_head * config.d_head != config.d_model:
        raise CannotExpress(
            f"Transformers' XLNet needs n_head * d_head ({config.n_head} * {config.d_head}) to equal d_model "
            f"({config.d_model}). Serve this model as a SavedModel."
        )
    if config.summary_type == "attn" and is_classifier:
        raise CannotExpress(
            "Transformers' XLNet has no --summary_type=attn. Train with last, or serve this model as a SavedModel."
        )
    options = {
        "summary_type": "last" if config.summary_type == "attn" else config.summary_type,
        "summary_activation": "tanh" if config.use_summ_proj else "linear",
        "summary_last_dropout": float(config.dropout),
        "use_mems_eval": False,
    }
    # Only pretraining uses this, so fine-tuned checkpoints lack it; Transformers expects it all the same.
    return options, {"transformer.mask_emb": np.zeros((1, 1, config.d_model), np.float32)}


_LAYER, _HF_LAYER = _ROOT + "/layer_{}", "transformer.layer.{}"
_STACKED = ("r_w_bias", "r_r_bias", "r_s_bias", "seg_embed")
_NAMES = (
    Name(XLNetConfig.table, "transformer.word_embedding.weight"),
    *(Name(f"{_ROOT}/{name}", f"{_HF_LAYER}.rel_attn.{name}", "stacked") for name in _STACKED),
    *(Name(f"{_LAYER}/rel_attn/{name}/kernel", f"{_HF_LAYER}.rel_attn.{name}") for name in "qkvro"),
    *layer_norm_names(f"{_LAYER}/rel_attn", f"{_HF_LAYER}.rel_attn.layer_norm"),
    *dense_names(f"{_LAYER}/ff/layer_1", f"{_HF_LAYER}.ff.layer_1"),
    *dense_names(f"{_LAYER}/ff/layer_2", f"{_HF_LAYER}.ff.layer_2"),
    *layer_norm_names(f"{_LAYER}/ff", f"{_HF_LAYER}.ff.layer_norm"),
    *dense_names(f"{_SUMMARY}/summary", "sequence_summary.summary"),
    *dense_names("model/classification/logit", "logits_proj"),
    Name(f"{_ROOT}/mask_emb/mask_emb", "transformer.mask_emb"),
    Name("model/lm_loss/bias", "lm_loss.bias"),
)
_FLAGS = ("dropout", "dropatt", "clamp_len", "summary_type", "use_summ_proj", "init", "init_std", "init_range")

XLNET = Family(
    title="XLNet",
    config_class=XLNetConfig,
    tokenizers=(SentencePiece, TokenizerJson),
    huggingface=HuggingFaceForm(
        prefix="transformer.",
        names=_NAMES,
        encoder_class="XLNetModel",
        head_classes={
            "model/classification/logit/bias": "XLNetForSequenceClassification",
            "model/lm_loss/bias": "XLNetLMHeadModel",
        },
        keys={"n_token": "vocab_size", "use_summ_proj": "summary_use_proj", "init_std": "initializer_range"}
        | dict.fromkeys(("untie_r", "dropatt", "init", "init_range")),
        implied_fields={"untie_r": True},
        additions=_huggingface_additions,
    ),
    activation_field="ff_activation",
    layers_field="n_layer",
    telltale_keys=("n_token", "d_inner"),
    trained_fields=("layer_norm_eps", "clamp_len", "summary_type", "use_summ_proj"),
    fixed_options={"attn_type": "bi", "bi_data": False, "summary_proj_to_labels": False},
    read_options=_read_options,
    layout=XLNET_LAYOUT,
    config_flag="model_config_path",
    vocabulary_flag="spiece_model_file",
    casing_flag="uncased",
    config_fields={name: name for name in _FLAGS},
    head_kernel="model/{scope}/logit/kernel",
    head_bias="model/{scope}/logit/bias",
    head_transposed=False,
    cache_names={
        "train": "{vocabulary}.len-{length}.train.tf_record",
        "eval": "{vocabulary}.len-{length}.{split}.eval.tf_record",
        "predict": "{vocabulary}.len-{length}.{split}.predict.tf_record",
    },
    defaults={
        "eval_split": "dev",
        "train_batch_size": 8,
        "learning_rate": 1e-5,
        "train_steps": 1000,
        "warmup_steps": 0,
        "weight_decay": 0.0,
        "adam_epsilon": 1e-8,
        "lr_layer_decay_mode": "gradient",
        "max_save": 0,
        "eval_batch_size": 128,
        "predict_batch_size": 128,
    },
    decay_includes_warmup=False,
    corrects_bias_without_decay=True,
)
