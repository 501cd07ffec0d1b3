"""Finds the two texts in a pair's tokens, and encodes them apart for `--pooling=product`.

B examples   L the batch's length
"""

import math
from dataclasses import dataclass

import tensorflow as tf

from xltune.data.tokenizers.tokenizer import Template
from xltune.modeling.network import Network
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.mode import Mode


@dataclass(frozen=True, kw_only=True)
class Product:
    """Each text becomes an example of its own, as a model that was trained to embed sentences expects."""

    single: Template
    pair: Template

    def pooled(self, network: Network, weights: Tensors, batch: Tensors, mode: Mode) -> tf.Tensor:
        """The product of the two texts' unit vectors, [B, width]. Its sum is proportional to their cosine."""
        ids = batch["input_ids"]
        width = ids.shape[1] or tf.shape(ids)[1]
        _, before, sizes = measure(batch, self.single, self.pair)
        starts = before + tf.cumsum(sizes, 1, exclusive=True)
        # For each position of the new examples, [B, 2, L]: `offsets` is its distance from the start of the text, and
        # `parts` is the part of the template that it holds. The whole text is one part, the one at `lead`.
        lead, size = self.single.text_start, sizes[..., None]
        offsets = tf.range(width) - lead + 0 * size
        parts = tf.minimum(
            lead + tf.minimum(offsets, 0) + tf.maximum(offsets - size + 1, 0), len(self.single.parts) - 1
        )
        texts = tf.gather(ids, tf.clip_by_value(starts[..., None] + offsets, 0, width - 1), batch_dims=1)
        specials = tf.gather([part if isinstance(part, int) else 0 for part, _ in self.single.parts], parts)
        apart = {
            "input_ids": tf.reshape(tf.where(tf.equal(parts, lead), texts, specials), [-1, width]),
            "segment_ids": tf.reshape(tf.gather([segment for _, segment in self.single.parts], parts), [-1, width]),
            "lengths": tf.reshape(sizes, [-1]) + len(self.single.special_ids),
        }
        vectors = tf.reshape(network.pooled(weights, apart, mode), [-1, 2, network.width])
        return vectors[:, 0] * vectors[:, 1] * math.sqrt(network.width)  # which brings its length back near 1


def measure(batch: Tensors, single: Template, pair: Template) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Where the texts lie in each example. A prompt counts as special tokens.

    Gives the number of special tokens [B], how many of them come before each of the two texts [B, 2], and the number
    of tokens in each text [B, 2].
    """
    segment, width = dict(pair.parts)["B"], batch["input_ids"].shape[1] or tf.shape(batch["input_ids"])[1]
    in_segment = tf.equal(batch["segment_ids"], segment) & tf.sequence_mask(batch["lengths"], width)
    specials_in_segment = sum(isinstance(part, int) and other == segment for part, other in pair.parts)
    size_b = tf.maximum(tf.reduce_sum(tf.cast(in_segment, tf.int32), 1) - specials_in_segment, 0)
    is_pair, templates = tf.cast(size_b > 0, tf.int32), (single, pair)
    specials = tf.gather([len(template.special_ids) for template in templates], is_pair)
    before = tf.gather([[_specials_before(template, text) for text in "AB"] for template in templates], is_pair)
    return specials, before, tf.stack([batch["lengths"] - specials - size_b, size_b], 1)


def _specials_before(template: Template, text: str) -> int:
    parts = [part for part, _ in template.parts]
    return sum(isinstance(part, int) for part in parts[: parts.index(text) if text in parts else None])
