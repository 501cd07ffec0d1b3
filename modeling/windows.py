"""Reads an example that is longer than the encoder's length as overlapping windows, and averages their vectors.

Every window is a whole example, with the special tokens around a stretch of the text. The texts of a pair share a
window as they do when they are truncated, and move in step: a short one is in every window.

    B examples   L the batch's length   C the most windows of one example   N windows in all   W a window's length
"""

from dataclasses import dataclass
from typing import TypeVar

import tensorflow as tf

from xltune.data.features import Truncation
from xltune.data.tokenizers.tokenizer import Template
from xltune.modeling.network import Network
from xltune.modeling.ops.layers import Tensors, embed
from xltune.modeling.ops.mode import Mode
from xltune.modeling.pairs import measure
from xltune.predictor import reading

Count = TypeVar("Count", int, tf.Tensor)


@dataclass(frozen=True, kw_only=True)
class Windows:
    length: int  # of a window, with its special tokens
    limit: int  # an example is first cut to this many tokens
    truncation: Truncation = "window"  # how; any other kind leaves one window
    single: Template
    pair: Template
    pairs: bool  # whether static shapes must allow for pairs, which can need twice the windows

    def pooled(self, network: Network, weights: Tensors, batch: Tensors, mode: Mode) -> tf.Tensor:
        """The mean of each example's windows, [B, width]."""
        width = batch["input_ids"].shape[1] or tf.shape(batch["input_ids"])[1]
        specials, before, sizes = measure(batch, self.single, self.pair)
        read = _shares(sizes, self.limit - specials)
        shares = _shares(read, self.length - specials)
        counts = tf.reduce_max(_count(read - shares, tf.maximum(shares, 1)), 1)  # [B]
        most = self._most(width) if mode.padded else tf.reduce_max(counts)
        counts = tf.minimum(counts, most)
        used = tf.sequence_mask(counts, most)  # [B, C]

        # Static shapes need C windows of every example. The spare ones repeat its last, and count for nothing.
        slots = tf.range(tf.size(used)) if mode.padded else tf.cast(tf.where(tf.reshape(used, [-1]))[:, 0], tf.int32)
        example = slots // most  # [N]
        last = tf.gather(counts, example)[:, None] - 1
        number = tf.minimum(slots[:, None] % most, last)
        specials, before, sizes, read, shares = (tf.gather(x, example) for x in (specials, before, sizes, read, shares))
        starts = (read - shares) * number // tf.maximum(last, 1)  # [N, 2], evenly spaced, so every window is full

        tails = reading.kept_from_end(shares, self.truncation)
        length = min(width, self.length) if isinstance(width, int) else tf.minimum(width, self.length)
        places = tf.minimum(_places(length, before, sizes, shares, starts, tails), width - 1) + example[:, None] * width
        windows = {key: tf.gather(tf.reshape(batch[key], [-1]), places) for key in ("input_ids", "segment_ids")}
        vectors = network.pooled(weights, windows | {"lengths": specials + tf.reduce_sum(shares, 1)}, mode)

        if not mode.padded:
            vectors = embed(vectors, tf.cumsum(tf.cast(tf.reshape(used, [-1]), tf.int32)) - 1)
        vectors = tf.reshape(vectors, [-1, most, network.width]) * tf.cast(used, tf.float32)[..., None]
        return tf.reduce_sum(vectors, 1) / tf.cast(counts, tf.float32)[:, None]

    def _most(self, width: int | tf.Tensor) -> int | tf.Tensor:
        """The windows that an example of `width` tokens may need. A text that moves has at least half the room."""
        room = self.length - len((self.pair if self.pairs else self.single).special_ids)
        if isinstance(width, int):
            beyond = max(min(width, self.limit) - self.length, 0)
        else:
            beyond = tf.maximum(tf.minimum(width, self.limit) - self.length, 0)
        return _count(beyond, room // 2 if self.pairs else room)


def _count(beyond: Count, room: Count) -> Count:
    """The fewest windows that reach `beyond` tokens past the first one, and overlap by a quarter of their `room`."""
    stride = room - room // 4
    return 1 + (beyond + stride - 1) // stride


def _shares(sizes: tf.Tensor, room: tf.Tensor) -> tf.Tensor:
    """What each text [B, 2] keeps of `room` [B]."""
    size_a, size_b = tf.unstack(sizes, num=2, axis=1)
    return tf.stack(reading.shares(size_a, size_b, room, tf), 1)


def _places(
    length: int | tf.Tensor, before: tf.Tensor, sizes: tf.Tensor, shares: tf.Tensor, starts: tf.Tensor, tails: tf.Tensor
) -> tf.Tensor:
    """Where in its example each token of a window lies, [N, W]. The arguments but `length` are [N, 2]."""
    positions = tf.range(length)[None, :, None]
    ends = before + tf.cumsum(shares, 1)  # of the texts, in the window
    # A window skips the tokens before its stretch of a text as it enters that text, and those after as it leaves,
    # or `tails` tokens before it leaves.
    entered = tf.cast(positions >= (ends - shares)[:, None], tf.int32) * starts[:, None]
    left = tf.cast(positions >= (ends - tails)[:, None], tf.int32) * (sizes - shares - starts)[:, None]
    return positions[..., 0] + tf.reduce_sum(entered + left, 2)
