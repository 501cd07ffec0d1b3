"""An encoder with its pretraining heads: masked tokens, and for BERT whether the second segment follows the first."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tensorflow as tf

from xltune.modeling.network import MaskedEncoder
from xltune.modeling.ops.attention import lay_out
from xltune.modeling.ops.gradients import own_gradient
from xltune.modeling.ops.layers import Tensors, project
from xltune.modeling.ops.mode import Mode
from xltune.modeling.specs import Specs, bias_spec, marked


@dataclass(frozen=True)
class MaskedLM:
    """Targets: `masked_lm_positions`, `masked_lm_ids` and `masked_lm_weights` [B, P], and `next_sentence_labels`."""

    config: MaskedEncoder

    @property
    def lookup_table(self) -> None:
        return None  # the output layer reads every row

    @cached_property
    def specs(self) -> Specs:
        config, specs = self.config, self.config.encoder_specs()
        words, word_width = specs[config.table].shape
        heads = config.word_projection.specs(config.new_kernel(config.width, word_width))
        heads["cls/predictions/output_bias"] = bias_spec(words)
        if config.predicts_next_sentence:
            specs |= config.family_pooler.specs(config.new_kernel(config.width, config.width))
            heads["cls/seq_relationship/output_weights"] = config.new_kernel(2, config.width)
            heads["cls/seq_relationship/output_bias"] = bias_spec(2)
        return specs | marked(heads, role="pretraining")

    def forward(self, weights: Tensors, batch: Tensors, mode: Mode) -> dict[str, tf.Tensor]:
        """Per example: weighted sums over its masks, and its next-sentence results."""
        tokens = lay_out(batch["input_ids"], batch["lengths"], mode)
        masked = tf.reshape(tokens.starts[:, None] + batch["masked_lm_positions"], [-1])
        states = self.config.states(weights, batch, tokens, mode, tf.concat([tokens.starts, masked], 0))
        examples = tf.size(tokens.starts)
        first, states = states[:examples], states[examples:]  # [B, D], [B*P, D]
        mask_weights = batch["masked_lm_weights"]
        targets, flat_weights = tf.reshape(batch["masked_lm_ids"], [-1]), tf.reshape(mask_weights, [-1])
        slots = tf.range(tf.size(targets))
        if not mode.padded:  # the vocabulary product is most of the step: leave the unused slots out of it
            slots = tf.boolean_mask(slots, flat_weights > 0)
            states, targets = tf.gather(states, slots), tf.gather(targets, slots)
        states = self.config.word_projection.apply(weights, states, mode)
        logits = tf.cast(project(states, weights[self.config.table], transposed=True), tf.float32)
        logits = tf.nn.bias_add(logits, weights["cls/predictions/output_bias"])  # [masks, vocabulary]

        def per_example(values: tf.Tensor) -> tf.Tensor:
            by_slot = tf.math.unsorted_segment_sum(values, slots, tf.size(flat_weights))
            return tf.reduce_sum(tf.reshape(by_slot, tf.shape(mask_weights)) * mask_weights, -1)

        order, pair, truth = (
            self._order_logits(weights, first, mode),
            self._is_pair(batch),
            batch["next_sentence_labels"],
        )
        return {
            "loss": per_example(_cross_entropy(logits, targets)),
            "hits": per_example(_hits(logits, targets)),
            "masks": tf.reduce_sum(mask_weights, -1),
            "next_sentence_loss": pair * _cross_entropy(order, truth),
            "next_sentence_hits": pair * _hits(order, truth),
            "pairs": pair,
        }

    def loss_sums(self, outputs: Tensors, batch: Tensors) -> tf.Tensor:
        return tf.reduce_sum(tf.stack([outputs["loss"], outputs["next_sentence_loss"]]) * batch["is_real_example"], -1)

    def loss_counts(self, batch: Tensors) -> tf.Tensor:
        counts = tf.stack([tf.reduce_sum(batch["masked_lm_weights"], -1), self._is_pair(batch)])
        return tf.reduce_sum(counts * batch["is_real_example"], -1)

    def _order_logits(self, weights: Tensors, first: tf.Tensor, mode: Mode) -> tf.Tensor:
        if not self.config.predicts_next_sentence:
            return tf.zeros([tf.shape(first)[0], 2])
        pooled = self.config.family_pooler.apply(weights, first, mode)
        order = tf.matmul(pooled, weights["cls/seq_relationship/output_weights"], transpose_b=True)
        return order + weights["cls/seq_relationship/output_bias"]

    def _is_pair(self, batch: Tensors) -> tf.Tensor:
        """Whether there is a next sentence to judge. A record of one segment has none."""
        two_segments = tf.reduce_max(batch["segment_ids"], -1) > 0
        return tf.cast(two_segments & self.config.predicts_next_sentence, tf.float32)


def _cross_entropy(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    @own_gradient
    def fused(logits: tf.Tensor) -> Any:
        # The op yields the slope with the loss. TensorFlow's own gradient for it adds a second-order term.
        loss, slope = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=targets)
        return loss, lambda grad: slope * grad[:, None]

    return fused(logits)


def _hits(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.equal(tf.argmax(logits, -1, tf.int32), targets), tf.float32)
