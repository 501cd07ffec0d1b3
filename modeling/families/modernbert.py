"""ModernBERT (Warner et al. 2024). Dimensions are named as in `packing`.

It shares BERT's attention, but normalises before each part of a layer, has no biases, gates its feed-forward part, and
encodes positions by rotating queries and keys. Most of its layers attend only to nearby tokens.
"""

from dataclasses import dataclass
from typing import Any, Literal

import tensorflow as tf

from xltune.modeling.block import WORD_TRANSFORM
from xltune.modeling.families.bert import classifier_names, head_classes, masked_lm_names, relative_of_bert
from xltune.modeling.family import HuggingFaceForm
from xltune.modeling.network import MaskedEncoder, Rate, own_option
from xltune.modeling.ops.attention import attend, key_distances, key_penalty
from xltune.modeling.ops.layers import ACTIVATIONS, Activation, Tensors, dense, embed, layer_norm
from xltune.modeling.ops.mode import Mode
from xltune.modeling.ops.packing import FlatTokens
from xltune.modeling.pooling import Pooler, Projection
from xltune.modeling.specs import EMBEDDINGS, Spec, Specs, layer_norm_specs, marked
from xltune.modeling.weight_names import Name, dense_names, layer_norm_names

_FINAL = "modernbert/encoder/final"


@dataclass(frozen=True, kw_only=True)
class ModernBertConfig(MaskedEncoder):
    family = "modernbert"
    table = "modernbert/embeddings/word_embeddings"

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 22
    num_attention_heads: int = 12
    intermediate_size: int = 1152
    hidden_activation: Activation = "gelu_erf"
    max_position_embeddings: int = 8192
    global_attn_every_n_layers: int = 3
    local_attention: int = 128  # the other layers see half this many tokens to each side
    global_rope_theta: float = 160_000.0
    local_rope_theta: float = 10_000.0
    embedding_dropout: Rate = 0.0
    attention_dropout: Rate = 0.0
    mlp_dropout: Rate = 0.0
    classifier_dropout: Rate = 0.0
    classifier_pooling: Literal["cls", "mean"] = "cls"
    initializer_range: float = 0.02
    norm_eps: float = 1e-5
    reads_segments: bool = own_option(False)

    def __post_init__(self) -> None:
        if self.hidden_size % (2 * self.num_attention_heads):
            raise ValueError(
                f"sets hidden_size to {self.hidden_size}, which is not a multiple of twice "
                f"num_attention_heads ({self.num_attention_heads}). Correct one of them."
            )

    @property
    def width(self) -> int:
        return self.hidden_size

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings

    @property
    def head_dropout(self) -> float:
        return self.classifier_dropout

    @property
    def word_projection(self) -> Projection:
        scope = WORD_TRANSFORM
        return Projection(f"{scope}/dense", "gelu_erf", norm_scope=scope, epsilon=self.norm_eps, bias=False)

    @property
    def family_pooler(self) -> Pooler:
        """Its classifier goes on from the layer that pretraining put before the vocabulary."""
        return Pooler("first" if self.classifier_pooling == "cls" else "mean", self.word_projection)

    def new_kernel(self, *shape: int) -> Spec:
        return Spec(shape, "truncated_normal", self.initializer_range)

    def encoder_specs(self) -> Specs:
        kernel, size, inner = self.new_kernel, self.hidden_size, self.intermediate_size
        embeddings = {self.table: kernel(self.vocab_size, size)}
        found = marked(embeddings | layer_norm_specs("modernbert/embeddings", size, bias=False), layer=EMBEDDINGS)
        for number in range(self.num_hidden_layers):
            scope = f"modernbert/encoder/layer_{number}"
            layer = {
                **(layer_norm_specs(f"{scope}/attention", size, bias=False) if number else {}),
                f"{scope}/attention/qkv/kernel": kernel(size, 3 * size),
                f"{scope}/attention/output/kernel": kernel(size, size),
                **layer_norm_specs(f"{scope}/mlp", size, bias=False),
                f"{scope}/mlp/input/kernel": kernel(size, 2 * inner),
                f"{scope}/mlp/output/kernel": kernel(inner, size),
            }
            found |= marked(layer, layer=number)
        return found | layer_norm_specs(_FINAL, size, bias=False)

    def states(
        self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode, rows: tf.Tensor | None = None
    ) -> tf.Tensor:
        ids = batch["input_ids"]
        positions = tokens.flatten(batch.get("position_ids", tf.zeros_like(ids) + tf.range(tokens.length)))
        near = (
            tf.cast(tf.abs(distances) <= self.local_attention // 2, tf.float32) for distances in key_distances(tokens)
        )
        everywhere = _Reach(self._rotation(positions, self.global_rope_theta, mode), [])
        nearby = _Reach(self._rotation(positions, self.local_rope_theta, mode), [key_penalty(mask) for mask in near])

        x = layer_norm(weights, "modernbert/embeddings", embed(weights[self.table], tokens.flatten(ids)), self.norm_eps)
        x = mode.dropout(tf.cast(x, mode.dtype), self.embedding_dropout)  # [T, D]
        for number in range(self.num_hidden_layers):
            scope = f"modernbert/encoder/layer_{number}"
            reach = nearby if number % self.global_attn_every_n_layers else everywhere
            normalised = layer_norm(weights, f"{scope}/attention", x, self.norm_eps) if number else x
            context = self._attention(dense(weights, f"{scope}/attention/qkv", normalised), reach, tokens, mode)
            if rows is not None and number == self.num_hidden_layers - 1:
                x, context = embed(x, rows), embed(context, rows)
            x += mode.dropout(dense(weights, f"{scope}/attention/output", context), self.attention_dropout)
            x += self._feed_forward(weights, f"{scope}/mlp", x, mode)
        return layer_norm(weights, _FINAL, x, self.norm_eps)

    def _rotation(self, positions: tf.Tensor, theta: float, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
        """The cosines and sines [T, 1, K/2] of each token's angles."""
        size = self.hidden_size // self.num_attention_heads
        angles = tf.cast(positions, tf.float32)[:, None, None] * (1 / theta ** (tf.range(0, size, 2.0) / size))
        return tf.cast(tf.cos(angles), mode.dtype), tf.cast(tf.sin(angles), mode.dtype)

    def _attention(self, qkv: tf.Tensor, reach: "_Reach", tokens: FlatTokens, mode: Mode) -> tf.Tensor:
        """[T, 3D] to the context [T, D]."""
        heads, (cos, sin) = self.num_attention_heads, reach.rotation
        size = self.hidden_size // heads

        def rotated(x: tf.Tensor) -> tf.Tensor:
            real, imaginary = tf.split(tf.reshape(x, [-1, heads, size]), 2, -1)
            turned = tf.concat([real * cos - imaginary * sin, imaginary * cos + real * sin], -1)
            return tf.reshape(turned, [-1, self.hidden_size])

        query, key, value = tf.split(qkv, 3, -1)
        query, key = rotated(query), rotated(key)
        return attend(
            tokens, query, key, value, heads=heads, offsets=reach.offsets, rate=self.attention_dropout, mode=mode
        )

    def _feed_forward(self, weights: Tensors, scope: str, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        inner, gate = tf.split(dense(weights, f"{scope}/input", layer_norm(weights, scope, x, self.norm_eps)), 2, -1)
        gated = ACTIVATIONS[self.hidden_activation](inner) * gate
        return dense(weights, f"{scope}/output", mode.dropout(gated, self.mlp_dropout))


@dataclass(frozen=True)
class _Reach:
    """What differs between the global layers and the local ones."""

    rotation: tuple[tf.Tensor, tf.Tensor]
    offsets: list[tf.Tensor]


def _read_options(content: dict[str, Any]) -> dict[str, Any]:
    """Transformers 5 writes a kind for each layer and a table of rotations, where the released configs have numbers."""
    content = dict(content)
    if kinds := content.get("layer_types"):
        period = next((n for n, kind in enumerate(kinds) if n and kind == "full_attention"), len(kinds))
        if kinds != ["sliding_attention" if number % period else "full_attention" for number in range(len(kinds))]:
            raise ValueError("has layer_types whose global layers are not evenly spaced from the first")
        content["global_attn_every_n_layers"] = period
    rotations = content.get("rope_parameters") or {}
    for kind, key in (("full_attention", "global_rope_theta"), ("sliding_attention", "local_rope_theta")):
        rotation = rotations.get(kind) or {}
        if content.get("rope_scaling") or rotation.get("rope_type", "default") != "default":
            raise ValueError("scales its rotary positions (rope_scaling or rope_type), which is not supported")
        if "rope_theta" in rotation:
            content[key] = rotation["rope_theta"]
    if content.get("local_rope_theta", 0) is None:  # which once meant "as in the global layers"
        content["local_rope_theta"] = content.get("global_rope_theta")
    return content


_LAYER, _HF_LAYER = "modernbert/encoder/layer_{}", "model.layers.{}"
_NO_BIASES = dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), False)

MODERNBERT = relative_of_bert(
    title="ModernBERT",
    config_class=ModernBertConfig,
    huggingface=HuggingFaceForm(
        prefix="model.",
        names=(
            Name(ModernBertConfig.table, "model.embeddings.tok_embeddings.weight"),
            *layer_norm_names("modernbert/embeddings", "model.embeddings.norm"),
            *layer_norm_names(f"{_LAYER}/attention", f"{_HF_LAYER}.attn_norm"),
            *dense_names(f"{_LAYER}/attention/qkv", f"{_HF_LAYER}.attn.Wqkv"),
            *dense_names(f"{_LAYER}/attention/output", f"{_HF_LAYER}.attn.Wo"),
            *layer_norm_names(f"{_LAYER}/mlp", f"{_HF_LAYER}.mlp_norm"),
            *dense_names(f"{_LAYER}/mlp/input", f"{_HF_LAYER}.mlp.Wi"),
            *dense_names(f"{_LAYER}/mlp/output", f"{_HF_LAYER}.mlp.Wo"),
            *layer_norm_names(_FINAL, "model.final_norm"),
            *classifier_names("classifier"),
            *masked_lm_names(dense="head.dense", norm="head.norm", bias="decoder.bias"),
        ),
        encoder_class="ModernBertModel",
        head_classes=head_classes("ModernBert"),
    ),
    activation_field="hidden_activation",
    trained_fields=(),
    fixed_options={**_NO_BIASES, "classifier_activation": "gelu"},
    read_options=_read_options,
    config_fields={"dropout": "mlp_dropout", "dropatt": "attention_dropout"},
)
