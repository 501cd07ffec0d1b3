"""BERT's embeddings and layer, with the options by which its relatives differ. Dimensions are named as in `packing`.

Weights have the names of the released BERT checkpoints, with the family's name in place of `bert`.
"""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from xltune.modeling.network import MaskedEncoder, Rate
from xltune.modeling.ops.attention import attend, attend_once, key_distances, key_penalty
from xltune.modeling.ops.layers import ACTIVATIONS, Activation, Tensors, dense, embed, layer_norm, project
from xltune.modeling.ops.mode import Mode
from xltune.modeling.ops.packing import FlatTokens
from xltune.modeling.pooling import Projection
from xltune.modeling.specs import EMBEDDINGS, Spec, Specs, dense_specs, layer_norm_specs, marked

WORD_TRANSFORM = "cls/predictions/transform"


@dataclass(frozen=True, kw_only=True)
class BlockConfig(MaskedEncoder):
    has_segment_table: ClassVar[bool] = True
    dropout_after: ClassVar[tuple[str, ...]] = ("attention/output", "output")
    word_activation: ClassVar[Activation | None] = None  # of the masked-LM head, if it is not `hidden_act`

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: Activation = "gelu_tanh"
    hidden_dropout_prob: Rate = 0.1
    attention_probs_dropout_prob: Rate = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(
                f"sets hidden_size to {self.hidden_size}, which is not a multiple of "
                f"num_attention_heads ({self.num_attention_heads}). Correct one of them."
            )

    @property
    def width(self) -> int:
        return self.hidden_size

    @property
    def segments(self) -> int:
        return self.type_vocab_size if self.reads_segments else max(2, self.type_vocab_size)

    @property
    def first_position(self) -> int:
        """The row of the position table that an example's first token has."""
        return 0

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings - self.first_position

    @property
    def projected_embedding_size(self) -> int | None:
        """The width of the embeddings, if a dense layer takes them to `hidden_size`."""
        return None

    @property
    def layer_scopes(self) -> list[str]:
        return [f"{self.family}/encoder/layer_{number}" for number in range(self.num_hidden_layers)]

    @property
    def word_projection(self) -> Projection:
        activation = self.word_activation or self.hidden_act
        return Projection(f"{WORD_TRANSFORM}/dense", activation, norm_scope=WORD_TRANSFORM, epsilon=self.layer_norm_eps)

    def distance_bias(self, weights: Tensors, distances: tf.Tensor) -> tf.Tensor | None:
        """What every layer adds to a score, [H, ...], for `distances` [...] from the query to the key."""
        return None

    def new_kernel(self, *shape: int) -> Spec:
        return Spec(shape, "truncated_normal", self.initializer_range)

    def encoder_specs(self) -> Specs:
        kernel, size, inner = self.new_kernel, self.hidden_size, self.intermediate_size
        found = marked(self._embedding_specs(), layer=EMBEDDINGS)
        for number, scope in enumerate(dict.fromkeys(self.layer_scopes)):  # layers may share a scope
            layer: Specs = {}
            for part in ("self/query", "self/key", "self/value", "output/dense"):
                layer |= dense_specs(f"{scope}/attention/{part}", kernel(size, size))
            layer |= layer_norm_specs(f"{scope}/attention/output", size)
            layer |= dense_specs(f"{scope}/intermediate/dense", kernel(size, inner))
            layer |= dense_specs(f"{scope}/output/dense", kernel(inner, size))
            layer |= layer_norm_specs(f"{scope}/output", size)
            found |= marked(layer, layer=number)
        return found

    def _embedding_specs(self) -> Specs:
        scope, size = f"{self.family}/embeddings", self.projected_embedding_size or self.hidden_size
        found = {
            self.table: self.new_kernel(self.vocab_size, size),
            f"{scope}/position_embeddings": self.new_kernel(self.max_position_embeddings, size),
        }
        if self.has_segment_table:
            found[f"{scope}/token_type_embeddings"] = self.new_kernel(self.type_vocab_size, size)
        found |= layer_norm_specs(scope, size)
        if self.projected_embedding_size:
            found |= dense_specs(f"{scope}/projection", self.new_kernel(size, self.hidden_size))
        return found

    def states(
        self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode, rows: tf.Tensor | None = None
    ) -> tf.Tensor:
        run, last = _Pass(self, weights, tokens, mode), self.layer_scopes[-1]
        x = run.below_last_layer(batch)
        context = run.attention(last, x)
        if rows is not None:
            x, context = embed(x, rows), embed(context, rows)
        return run.feed_forward(last, x, context)

    def state_at(
        self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode, position: tf.Tensor
    ) -> tf.Tensor:
        run, last = _Pass(self, weights, tokens, mode), self.layer_scopes[-1]
        x = run.below_last_layer(batch)
        own = embed(x, tokens.starts + position)
        return run.feed_forward(last, own, run.attention_at(last, position, own, x))


class _Pass:
    """The parts of a layer, over what one pass has in common."""

    def __init__(self, config: BlockConfig, weights: Tensors, tokens: FlatTokens, mode: Mode) -> None:
        self.config, self.weights, self.tokens, self.mode = config, weights, tokens, mode
        biases = (config.distance_bias(weights, distances) for distances in key_distances(tokens))
        self.offsets = [bias[:, None] for bias in biases if bias is not None]

    def below_last_layer(self, batch: Tensors) -> tf.Tensor:
        x = self.embeddings(batch)
        for scope in self.config.layer_scopes[:-1]:
            x = self.feed_forward(scope, x, self.attention(scope, x))
        return x

    def embeddings(self, batch: Tensors) -> tf.Tensor:
        """[T, D]."""
        config, weights, flatten, ids = self.config, self.weights, self.tokens.flatten, batch["input_ids"]
        scope = f"{config.family}/embeddings"
        x = embed(weights[config.table], flatten(ids))
        if config.has_segment_table:
            table = weights[f"{scope}/token_type_embeddings"]
            x += embed(table, flatten(batch["segment_ids"])) if config.reads_segments else table[0]
        positions = batch.get("position_ids", tf.zeros_like(ids) + tf.range(self.tokens.length))
        x += embed(weights[f"{scope}/position_embeddings"], flatten(positions) + config.first_position)
        x = layer_norm(weights, scope, x, config.layer_norm_eps)
        x = self.mode.dropout(tf.cast(x, self.mode.dtype), config.hidden_dropout_prob)
        return dense(weights, f"{scope}/projection", x) if config.projected_embedding_size else x

    def attention(self, layer: str, x: tf.Tensor) -> tf.Tensor:
        """[T, D] to the context [T, D]."""
        config, weights, scope = self.config, self.weights, f"{layer}/attention/self"
        return attend(
            self.tokens,
            dense(weights, f"{scope}/query", x),
            project(x, weights[f"{scope}/key/kernel"]),  # its bias moves a query's scores alike: softmax ignores it
            dense(weights, f"{scope}/value", x),
            heads=config.num_attention_heads,
            offsets=self.offsets,
            rate=config.attention_probs_dropout_prob,
            mode=self.mode,
        )

    def attention_at(self, layer: str, position: tf.Tensor, own: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """The context [B, D] of the tokens `own` [B, D], which stand at `position` [B]."""
        config, weights, scope = self.config, self.weights, f"{layer}/attention/self"
        by_head = [-1, config.num_attention_heads, config.hidden_size // config.num_attention_heads]
        offsets = key_penalty(self.tokens.real)[:, None]
        by_distance = config.distance_bias(weights, tf.range(self.tokens.length) - position[:, None])
        if by_distance is not None:
            offsets += tf.transpose(by_distance, [1, 0, 2])
        context, attended = attend_once(
            tf.reshape(dense(weights, f"{scope}/query", own), by_head) * by_head[2] ** -0.5,
            self.tokens.pad(x),
            key_kernel=tf.reshape(weights[f"{scope}/key/kernel"], by_head),
            value_kernel=tf.reshape(weights[f"{scope}/value/kernel"], by_head),
            offsets=offsets,
            rate=config.attention_probs_dropout_prob,
            mode=self.mode,
        )
        bias = tf.cast(tf.reshape(weights[f"{scope}/value/bias"], by_head), x.dtype)
        context += bias * tf.reduce_sum(attended, -1, keepdims=True)  # after dropout the sum is not 1
        return tf.reshape(context, [-1, config.hidden_size])

    def feed_forward(self, layer: str, x: tf.Tensor, context: tf.Tensor) -> tf.Tensor:
        """The rest of a layer, in which tokens do not meet."""
        config, weights = self.config, self.weights

        def add_and_normalise(part: str, x: tf.Tensor, update: tf.Tensor) -> tf.Tensor:
            rate = config.hidden_dropout_prob if part in config.dropout_after else 0.0
            update = self.mode.dropout(dense(weights, f"{layer}/{part}/dense", update), rate)
            return layer_norm(weights, f"{layer}/{part}", update + x, config.layer_norm_eps)

        x = add_and_normalise("attention/output", x, context)
        inner = ACTIVATIONS[config.hidden_act](dense(weights, f"{layer}/intermediate/dense", x))
        return add_and_normalise("output", x, inner)
