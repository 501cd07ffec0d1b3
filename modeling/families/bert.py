"""BERT (Devlin et al. 2019), under the released checkpoints' variable names. Dimensions are named as in `packing`."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from data.features import BERT_LAYOUT
from data.tokenizers.wordpiece import WordPiece
from modeling.family import Family, HuggingFaceForm
from modeling.names import Name, dense_names, layer_norm_names
from modeling.network import Encoder, Pooler, Rate
from modeling.ops.attention import attend_once, key_penalty, probabilities
from modeling.ops.layers import ACTIVATIONS, Activation, Tensors, dense, embed, layer_norm, project
from modeling.ops.mode import Mode
from modeling.ops.packing import FlatTokens
from modeling.specs import EMBEDDINGS, Spec, Specs, dense_specs, layer_norm_specs, marked


@dataclass(frozen=True, kw_only=True)
class BertConfig(Encoder):
    family: ClassVar[str] = "bert"
    table: ClassVar[str] = "bert/embeddings/word_embeddings"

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
        return self.type_vocab_size

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings

    @property
    def pooler(self) -> Pooler:
        return Pooler("first", "bert/pooler/dense")

    @property
    def layer_scopes(self) -> list[str]:
        return [f"bert/encoder/layer_{number}" for number in range(self.num_hidden_layers)]

    def new_kernel(self, *shape: int) -> Spec:
        return Spec(shape, "truncated_normal", self.initializer_range)

    def encoder_specs(self) -> Specs:
        kernel, size, inner = self.new_kernel, self.hidden_size, self.intermediate_size
        embeddings = {
            self.table: kernel(self.vocab_size, size),
            "bert/embeddings/position_embeddings": kernel(self.max_position_embeddings, size),
            "bert/embeddings/token_type_embeddings": kernel(self.type_vocab_size, size),
            **layer_norm_specs("bert/embeddings", size),
        }
        found = marked(embeddings, layer=EMBEDDINGS)
        for number, scope in enumerate(self.layer_scopes):
            layer: Specs = {}
            for part in ("self/query", "self/key", "self/value", "output/dense"):
                layer |= dense_specs(f"{scope}/attention/{part}", kernel(size, size))
            layer |= layer_norm_specs(f"{scope}/attention/output", size)
            layer |= dense_specs(f"{scope}/intermediate/dense", kernel(size, inner))
            layer |= dense_specs(f"{scope}/output/dense", kernel(inner, size))
            layer |= layer_norm_specs(f"{scope}/output", size)
            found |= marked(layer, layer=number)
        return found

    def states(
        self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode, rows: tf.Tensor | None = None
    ) -> tf.Tensor:
        """With `rows`, the states of those flat tokens alone: the others skip the last feed-forward part."""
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
        return run.feed_forward(last, own, run.attention_at(last, own, x))


@dataclass(frozen=True)
class _Pass:
    """The parts of a layer, over what one pass has in common."""

    config: BertConfig
    weights: Tensors
    tokens: FlatTokens
    mode: Mode

    def below_last_layer(self, batch: Tensors) -> tf.Tensor:
        config, weights, flatten, ids = self.config, self.weights, self.tokens.flatten, batch["input_ids"]
        positions = batch.get("position_ids", tf.zeros_like(ids) + tf.range(self.tokens.length))
        x = (  # [T, D]
            embed(weights[config.table], flatten(ids))
            + embed(weights["bert/embeddings/token_type_embeddings"], flatten(batch["segment_ids"]))
            + embed(weights["bert/embeddings/position_embeddings"], flatten(positions))
        )
        x = layer_norm(weights, "bert/embeddings", x, config.layer_norm_eps)
        x = self.mode.dropout(tf.cast(x, self.mode.dtype), config.hidden_dropout_prob)
        for scope in config.layer_scopes[:-1]:
            x = self.feed_forward(scope, x, self.attention(scope, x))
        return x

    def attention(self, layer: str, x: tf.Tensor) -> tf.Tensor:
        """[T, D] to the context [T, D]."""
        config, tokens, scope = self.config, self.tokens, f"{layer}/attention/self"
        heads = config.num_attention_heads
        query = dense(self.weights, f"{scope}/query", x) * (config.hidden_size // heads) ** -0.5
        key = project(x, self.weights[f"{scope}/key/kernel"])  # softmax ignores its bias, which moves all scores alike
        value = dense(self.weights, f"{scope}/value", x)
        contexts, by_head = [], [tokens.split_heads(part, heads) for part in (query, key, value)]
        for group, q, k, v in zip(tokens.groups, *by_head, strict=True):
            scores = tf.matmul(q, k, transpose_b=True) + tf.cast(key_penalty(group.real), q.dtype)[:, None]
            contexts.append(tf.matmul(probabilities(scores, config.attention_probs_dropout_prob, self.mode), v))
        return tokens.merge_heads(contexts, heads)

    def attention_at(self, layer: str, own: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """The context [B, D] of the tokens `own` [B, D], one an example."""
        config, weights, scope = self.config, self.weights, f"{layer}/attention/self"
        by_head = [-1, config.num_attention_heads, config.hidden_size // config.num_attention_heads]
        context, attended = attend_once(
            tf.reshape(dense(weights, f"{scope}/query", own), by_head) * by_head[2] ** -0.5,
            self.tokens.pad(x),
            key_kernel=tf.reshape(weights[f"{scope}/key/kernel"], by_head),
            value_kernel=tf.reshape(weights[f"{scope}/value/kernel"], by_head),
            offsets=key_penalty(self.tokens.real)[:, None],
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
            update = self.mode.dropout(dense(weights, f"{layer}/{part}/dense", update), config.hidden_dropout_prob)
            return layer_norm(weights, f"{layer}/{part}", update + x, config.layer_norm_eps)

        x = add_and_normalise("attention/output", x, context)
        inner = ACTIVATIONS[config.hidden_act](dense(weights, f"{layer}/intermediate/dense", x))
        return add_and_normalise("output", x, inner)


_NAMES = (
    *(
        Name(f"bert/embeddings/{table}_embeddings", f"bert.embeddings.{table}_embeddings.weight")
        for table in ("word", "position", "token_type")
    ),
    *layer_norm_names("bert/embeddings", "bert.embeddings.LayerNorm"),
    *dense_names("bert/encoder/layer_{}/attention/self/query", "bert.encoder.layer.{}.attention.self.query"),
    *dense_names("bert/encoder/layer_{}/attention/self/key", "bert.encoder.layer.{}.attention.self.key"),
    *dense_names("bert/encoder/layer_{}/attention/self/value", "bert.encoder.layer.{}.attention.self.value"),
    *dense_names("bert/encoder/layer_{}/attention/output/dense", "bert.encoder.layer.{}.attention.output.dense"),
    *layer_norm_names("bert/encoder/layer_{}/attention/output", "bert.encoder.layer.{}.attention.output.LayerNorm"),
    *dense_names("bert/encoder/layer_{}/intermediate/dense", "bert.encoder.layer.{}.intermediate.dense"),
    *dense_names("bert/encoder/layer_{}/output/dense", "bert.encoder.layer.{}.output.dense"),
    *layer_norm_names("bert/encoder/layer_{}/output", "bert.encoder.layer.{}.output.LayerNorm"),
    *dense_names("bert/pooler/dense", "bert.pooler.dense"),
    Name("output_weights", "classifier.weight"),
    Name("output_bias", "classifier.bias"),
    *dense_names("cls/predictions/transform/dense", "cls.predictions.transform.dense"),
    *layer_norm_names("cls/predictions/transform", "cls.predictions.transform.LayerNorm"),
    Name("cls/predictions/output_bias", "cls.predictions.bias"),
    Name("cls/seq_relationship/output_weights", "cls.seq_relationship.weight"),
    Name("cls/seq_relationship/output_bias", "cls.seq_relationship.bias"),
)

BERT = Family(
    title="BERT",
    config_class=BertConfig,
    tokenizer=WordPiece,
    huggingface=HuggingFaceForm(
        prefix="bert.",
        names=_NAMES,
        encoder_class="BertModel",
        head_classes={
            "output_bias": "BertForSequenceClassification",
            "cls/seq_relationship/output_bias": "BertForPreTraining",
            "cls/predictions/output_bias": "BertForMaskedLM",
        },
    ),
    activation_field="hidden_act",
    layers_field="num_hidden_layers",
    telltale_keys=("hidden_size", "num_hidden_layers"),
    tf1_defaults={"type_vocab_size": 16},
    trained_fields=("layer_norm_eps",),
    fixed_options={"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False},
    layout=BERT_LAYOUT,
    config_flag="bert_config_file",
    vocabulary_flag="vocab_file",
    casing_flag="do_lower_case",
    config_fields={"dropout": "hidden_dropout_prob", "dropatt": "attention_probs_dropout_prob"},
    head_kernel="output_weights",
    head_bias="output_bias",
    head_transposed=True,
    cache_names={use: f"{use}.tf_record" for use in ("train", "eval", "predict")},
    defaults={
        "eval_split": "test",
        "train_batch_size": 32,
        "learning_rate": 5e-5,
        "num_train_epochs": 3.0,
        "warmup_proportion": 0.1,
        "weight_decay": 0.01,
        "adam_epsilon": 1e-6,
        "lr_layer_decay_mode": "update",
        "max_save": 5,
        "eval_batch_size": 8,
        "predict_batch_size": 8,
    },
    decay_includes_warmup=True,
    corrects_bias_without_decay=False,
)
