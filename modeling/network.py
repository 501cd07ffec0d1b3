"""What lies below a head: a network that makes one vector of an example. Dimensions are named as in `packing`.

A network is a frozen dataclass of sizes and options, so it is also called a config. It holds no weights.
"""

import abc
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import tensorflow as tf

from modeling.ops.attention import lay_out
from modeling.ops.layers import ACTIVATIONS, Activation, Tensors, dense, embed
from modeling.ops.mode import Mode
from modeling.ops.packing import FlatTokens
from modeling.specs import Spec, Specs, dense_specs, marked

# Types of fields, by which config files are checked. A plain `int` must be above 0.
Rate = Annotated[float, "from 0 to below 1"]
AnyInt = Annotated[int, "of any sign"]


@dataclass(frozen=True, kw_only=True)
class Network(abc.ABC):
    family: ClassVar[str]
    table: ClassVar[str]  # the name of the word embeddings

    if TYPE_CHECKING:  # a field of most networks

        @property
        def vocab_size(self) -> int: ...

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """Of the pooled vector."""

    @property
    def segments(self) -> int:
        """Segment ids must be below this."""
        return 3

    @property
    def max_length(self) -> int | None:
        """The most tokens that an example may have, if there is a limit."""
        return None

    @property
    def head_dropout(self) -> float:
        return 0.1

    @abc.abstractmethod
    def new_kernel(self, *shape: int) -> Spec: ...

    @abc.abstractmethod
    def specs(self) -> Specs: ...

    @abc.abstractmethod
    def pooled(self, weights: Tensors, batch: Tensors, mode: Mode) -> tf.Tensor:
        """float32 [B, width]."""

    def describe(self) -> dict[str, Any]:
        """The fields, as a run stores them."""
        return asdict(self)


@dataclass(frozen=True)
class Pooler:
    """Which token states stand for an example, and the dense layer, if any, that they then go through."""

    tokens: Literal["first", "last", "mean"]
    scope: str | None = None
    activation: Activation = "tanh"

    def specs(self, kernel: Spec) -> Specs:
        return marked(dense_specs(self.scope, kernel), role="pooler") if self.scope else {}

    def apply(self, weights: Tensors, x: tf.Tensor) -> tf.Tensor:
        x = tf.cast(x, tf.float32)
        return ACTIVATIONS[self.activation](dense(weights, self.scope, x)) if self.scope else x


@dataclass(frozen=True, kw_only=True)
class Encoder(Network):
    """The network of a family. It gives token states, and says how they are pooled."""

    @property
    @abc.abstractmethod
    def pooler(self) -> Pooler: ...

    @abc.abstractmethod
    def encoder_specs(self) -> Specs:
        """All weights but the pooler's."""

    @abc.abstractmethod
    def states(self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode) -> tf.Tensor:
        """The last layer's states, [T, D]."""

    def state_at(
        self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode, position: tf.Tensor
    ) -> tf.Tensor:
        """The state at one `position` [B] of each example, [B, D]. A family may compute no others in its last layer."""
        return embed(self.states(weights, batch, tokens, mode), tokens.starts + position)

    def summary(self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode) -> tf.Tensor:
        """The vector that goes into the pooler, [B, D]."""
        if self.pooler.tokens == "mean":
            states = tf.cast(tokens.pad(self.states(weights, batch, tokens, mode)), tf.float32)
            real = tokens.real[..., None]
            return tf.reduce_sum(states * real, 1) / tf.reduce_sum(real, 1)
        position = tokens.lengths - 1 if self.pooler.tokens == "last" else tf.zeros_like(tokens.lengths)
        return self.state_at(weights, batch, tokens, mode, position)

    def specs(self) -> Specs:
        return self.encoder_specs() | self.pooler.specs(self.new_kernel(self.width, self.width))

    def pooled(self, weights: Tensors, batch: Tensors, mode: Mode) -> tf.Tensor:
        tokens = lay_out(batch["input_ids"], batch["lengths"], mode)
        return self.pooler.apply(weights, self.summary(weights, batch, tokens, mode))
