"""What lies below a head: a network that makes one vector of an example. Dimensions are named as in `packing`.

A network is a frozen dataclass of sizes and options, so it is also called a config. It holds no weights.
"""

import abc
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import tensorflow as tf

from xltune.modeling.ops.attention import lay_out
from xltune.modeling.ops.layers import Tensors, embed
from xltune.modeling.ops.mode import Mode
from xltune.modeling.ops.packing import FlatTokens
from xltune.modeling.pooling import Pooler, Projection
from xltune.modeling.specs import Spec, Specs

# Types of fields, by which config files are checked. A plain `int` must be above 0.
Rate = Annotated[float, "from 0 to below 1"]
AnyInt = Annotated[int, "of any sign"]


def own_option(default: Any) -> Any:
    """A field that no original and no Hugging Face config has.

    It is stored only where it differs from its default, so adding one keeps the fingerprints of stored runs.
    """
    return field(default=default, metadata={"own": True})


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
        values = ((item, getattr(self, item.name)) for item in fields(self))
        return {item.name: value for item, value in values if not (item.metadata.get("own") and value == item.default)}


@dataclass(frozen=True, kw_only=True)
class Encoder(Network):
    """The network of a family. It gives token states, and says how they are pooled."""

    cls_position: ClassVar[Literal["first", "last"]] = "first"

    # "family" pools as the family's own classifier does. The others give the head that vector with no layer between.
    # "product" is the mean here; `modeling.pairs` multiplies the means of a pair's texts.
    pooling: Literal["family", "cls", "mean", "product"] = own_option("family")
    unit_length: bool = own_option(False)  # of a "cls" or "mean" vector
    reads_segments: bool = own_option(True)  # False: every token counts as segment 0

    @property
    @abc.abstractmethod
    def family_pooler(self) -> Pooler: ...

    @property
    def pooler(self) -> Pooler:
        if self.pooling == "family":
            return self.family_pooler
        return Pooler(self.cls_position if self.pooling == "cls" else "mean", unit_length=self.unit_length)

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
        return self.pooler.apply(weights, self.summary(weights, batch, tokens, mode), mode)


@dataclass(frozen=True, kw_only=True)
class MaskedEncoder(Encoder):
    """An encoder that can be pretrained to guess masked tokens."""

    predicts_next_sentence: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def word_projection(self) -> Projection:
        """From a state to the space of the word embeddings."""

    @abc.abstractmethod
    def states(
        self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode, rows: tf.Tensor | None = None
    ) -> tf.Tensor:
        """With `rows`, the states of those flat tokens alone: the others skip the last feed-forward part."""

    def state_at(
        self, weights: Tensors, batch: Tensors, tokens: FlatTokens, mode: Mode, position: tf.Tensor
    ) -> tf.Tensor:
        return self.states(weights, batch, tokens, mode, tokens.starts + position)
