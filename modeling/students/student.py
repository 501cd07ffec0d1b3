"""What the students share."""

import abc
import math
from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from xltune.modeling.network import Network
from xltune.modeling.ops.attention import key_penalty, lay_out
from xltune.modeling.ops.layers import Tensors, dense, embed
from xltune.modeling.ops.mode import Mode
from xltune.modeling.ops.packing import FlatTokens
from xltune.modeling.specs import EMBEDDINGS, Spec, Specs, dense_specs


@dataclass(frozen=True, kw_only=True)
class Student(Network):
    """A network that only distillation trains. It reads its teacher's tokens, each example as a whole."""

    family: ClassVar[str] = "student"
    title: ClassVar[str]

    architecture: str  # its name in the registry
    vocab_size: int
    hidden_size: int = 128

    @property
    def width(self) -> int:
        return self.hidden_size


@dataclass(frozen=True, kw_only=True)
class SequenceStudent(Student):
    """An embedding table, and the maximum of some states over each text's tokens. Dimensions are as in `packing`."""

    table: ClassVar[str] = "student/word_embeddings"
    parts: ClassVar[int]  # of a state, each `hidden_size` wide: directions, or widths of filters

    embedding_size: int
    pairs: bool = False
    dropout: float = 0.2

    @abc.abstractmethod
    def layer_specs(self) -> Specs:
        """The weights that `states` reads."""

    @abc.abstractmethod
    def states(self, weights: Tensors, x: tf.Tensor, tokens: FlatTokens) -> tf.Tensor:
        """Embeddings [T, D] to [B, L, parts * hidden_size], with no value below -1."""

    @property
    def head_dropout(self) -> float:
        return self.dropout

    def new_kernel(self, *shape: int) -> Spec:
        return Spec(shape, "uniform", math.sqrt(3 / self.hidden_size))

    def specs(self) -> Specs:
        table = Spec((self.vocab_size, self.embedding_size), "normal", 0.05, layer=EMBEDDINGS)
        features = self.hidden_size * self.parts * (4 if self.pairs else 1)
        pooler = dense_specs("student/pooler", glorot_kernel(features, self.hidden_size))
        return {self.table: table} | self.layer_specs() | pooler

    def pooled(self, weights: Tensors, batch: Tensors, mode: Mode) -> tf.Tensor:
        tokens = lay_out(batch["input_ids"], batch["lengths"], mode)
        # Teachers' tables differ in scale, and are all far below the unit variance that these layers expect.
        x = embed(weights[self.table], tokens.flatten(batch["input_ids"]))  # [T, D]
        x *= tf.math.rsqrt(tf.maximum(tf.reduce_mean(tf.square(x), -1, keepdims=True), 1e-12 / self.embedding_size))
        states = self.states(weights, mode.dropout(x, self.dropout), tokens)

        def strongest(where: tf.Tensor) -> tf.Tensor:
            return tf.reduce_max(states + key_penalty(where)[..., None], 1)

        if self.pairs:
            sides = [tokens.real * tf.cast(tf.equal(batch["segment_ids"], side), tf.float32) for side in (0, 1)]
            a, b = (tf.maximum(strongest(side), -1) for side in sides)  # for an empty side: no state is below -1
            features = tf.concat([a, b, tf.abs(a - b), a * b], -1)
        else:
            features = strongest(tokens.real)
        return tf.nn.relu(dense(weights, "student/pooler", mode.dropout(features, self.dropout)))


def glorot_kernel(inputs: int, outputs: int) -> Spec:
    return Spec((inputs, outputs), "uniform", math.sqrt(6 / (inputs + outputs)))
