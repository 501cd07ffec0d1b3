"""An encoder or a student with a linear head, and the losses that train it."""

from dataclasses import dataclass, field
from functools import cached_property

import tensorflow as tf

from xltune.modeling.network import Network
from xltune.modeling.ngram_graph import ngram_logits, ngram_specs
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.mode import Mode
from xltune.modeling.pairs import Product
from xltune.modeling.specs import Specs, bias_spec, marked
from xltune.modeling.windows import Windows
from xltune.predictor.kinds import TaskKind, kind_named

_CONTRASTIVE_TEMPERATURE = 0.1


@dataclass(frozen=True, kw_only=True)
class Head:
    kind: str  # the name of a module in `predictor.kinds`
    outputs: int
    kernel: str
    bias: str
    transposed: bool = False  # the kernel is [outputs, width]
    dropout: float = 0.1
    # The logits are the layer's outputs times `scale`, plus `offsets`: the size of scores, or a calibration.
    scale: float = 1.0
    offsets: tuple[float, ...] = ()
    ngrams: int = 0  # how many n-grams have weights that add to the logits
    thresholds: tuple[float, ...] = ()  # each label's own, if it has one

    def __post_init__(self) -> None:
        for name in ("offsets", "thresholds"):  # JSON gives lists
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclass(frozen=True, kw_only=True)
class Distillation:
    alpha: float  # the hard labels' share of the loss
    temperature: float | None  # None: squared error on logits

    def soft_loss(self, kind: TaskKind, logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
        """How far each example's logits are from the teacher's."""
        temperature = self.temperature
        if temperature is None or kind.activation(tf, teacher) is None:
            return tf.reduce_mean(tf.square(logits - teacher), -1)
        # The square keeps the gradient's size independent of the temperature (Hinton et al. 2015).
        return temperature**2 * kind.loss(tf, logits / temperature, kind.activation(tf, teacher / temperature))


@dataclass(frozen=True)
class Classifier:
    """Targets: `label_ids`; for training also `weight`; for distillation also `logit` and `has_label`."""

    config: Network
    head: Head
    # These three matter only in training, so a model that differs in them can reuse this one's graphs and outputs.
    distillation: Distillation | None = field(default=None, compare=False)
    contrastive: bool = field(default=False, compare=False)
    frozen: frozenset[str] = field(default=frozenset(), compare=False)  # the names of weights that do not train
    parts: Windows | Product | None = None  # how an example is divided, if the network does not read it whole
    # For training alone, so that the encoder learns these targets too. A batch has `further_N` and `further_N_weight`.
    further: tuple[Head, ...] = ()

    @property
    def lookup_table(self) -> str:
        return self.config.table

    @cached_property
    def specs(self) -> Specs:
        head, shape = self.head, (self.config.width, self.head.outputs)
        kernel = self.config.new_kernel(*(shape[::-1] if head.transposed else shape))
        specs = self.config.specs() | marked(
            {head.kernel: kernel, head.bias: bias_spec(head.outputs)}, role="classifier"
        )
        for other in self.further:
            own = {other.kernel: self.config.new_kernel(shape[0], other.outputs), other.bias: bias_spec(other.outputs)}
            specs |= marked(own, role="classifier")
        specs |= ngram_specs(head.ngrams, head.outputs) if head.ngrams else {}
        return specs | marked({name: specs[name] for name in self.frozen}, trains=False)

    def forward(self, weights: Tensors, batch: Tensors, mode: Mode) -> dict[str, tf.Tensor]:
        head, kind = self.head, kind_named(self.head.kind)
        if self.parts:
            pooled = self.parts.pooled(self.config, weights, batch, mode)
        else:
            pooled = self.config.pooled(weights, batch, mode)
        logits = tf.matmul(mode.dropout(pooled, head.dropout), weights[head.kernel], transpose_b=head.transposed)
        logits = tf.nn.bias_add(logits, weights[head.bias])
        if head.scale != 1 or head.offsets:
            logits = logits * head.scale + (head.offsets or 0.0)
        if head.ngrams:
            logits += ngram_logits(weights, batch, padded=mode.padded)
        outputs = {"logits": logits, "pooled": pooled}
        if "label_ids" in batch:
            outputs["loss"] = kind.loss(tf, logits, kind.dense_targets(tf, batch["label_ids"], head.outputs))
        if "further_0" in batch:
            outputs["further_loss"] = tf.add_n(
                [_further_loss(*one, pooled, weights, batch) for one in enumerate(self.further)]
            )
        return outputs

    def loss_sums(self, outputs: Tensors, batch: Tensors) -> tf.Tensor:
        loss = outputs["loss"]
        if self.distillation:
            alpha = self.distillation.alpha
            soft = self.distillation.soft_loss(kind_named(self.head.kind), outputs["logits"], batch["logit"])
            loss = alpha * batch["has_label"] * loss + (1 - alpha) * soft
        if self.contrastive:
            loss += contrastive_loss(outputs["pooled"], batch["label_ids"])
        if (unit := kind_named(self.head.kind).loss_unit(self.head.scale)) != 1:
            loss /= unit
        loss *= batch["weight"]
        if self.further:
            loss += outputs["further_loss"]
        return tf.reduce_sum(loss * batch["is_real_example"])[None]

    def loss_counts(self, batch: Tensors) -> tf.Tensor:
        return tf.reduce_sum(batch["is_real_example"])[None]


def _further_loss(number: int, head: Head, pooled: tf.Tensor, weights: Tensors, batch: Tensors) -> tf.Tensor:
    kind, logits = kind_named(head.kind), tf.matmul(pooled, weights[head.kernel]) + weights[head.bias]
    targets = kind.dense_targets(tf, batch[f"further_{number}"], head.outputs)
    return kind.loss(tf, logits, targets) * batch[f"further_{number}_weight"]


def contrastive_loss(vectors: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """For each row, how badly the cosines pick the rows of its own class out of the batch (Khosla et al. 2020)."""
    unit, itself = tf.math.l2_normalize(vectors, 1), tf.eye(tf.shape(vectors)[0])
    log_shares = tf.nn.log_softmax(tf.matmul(unit, unit, transpose_b=True) / _CONTRASTIVE_TEMPERATURE - 1e4 * itself)
    is_partner = tf.cast(tf.equal(classes[:, None], classes[None, :]), tf.float32) - itself
    return -tf.math.divide_no_nan(tf.reduce_sum(is_partner * log_shares, 1), tf.reduce_sum(is_partner, 1))
