"""Two ways to lay a batch out as one flat list of tokens.

Dense layers run on the flat list. Attention needs rectangles, so it works on groups of examples.

    B examples   L the batch's length   T flat tokens   D width   H heads   K head width
    b, l the examples and the length of one group
"""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from xltune.modeling.ops.gradients import own_gradient


@dataclass(frozen=True)
class Group:
    tokens: tf.Tensor  # [b, l] place of each position in the flat list
    real: tf.Tensor  # [b, l] 1.0 for a token, 0.0 for padding


class Padded:
    """Every position is a token and the batch is one group: static shapes in, static shapes out."""

    def __init__(self, lengths: tf.Tensor, length: tf.Tensor) -> None:
        self.lengths, self.length = lengths, length
        self.starts = tf.range(tf.size(lengths)) * length
        self.real = tf.sequence_mask(lengths, length, tf.float32)  # [B, L]
        self.groups = [Group(self.starts[:, None] + tf.range(length), self.real)]

    def flatten(self, values: tf.Tensor) -> tf.Tensor:
        """[B, L] to [T]."""
        return tf.reshape(values, [-1])

    def pad(self, x: tf.Tensor) -> tf.Tensor:
        """[T, D] to [B, L, D]. What lies under padding is arbitrary, and must be masked."""
        return tf.reshape(x, [-1, self.length, x.shape[-1]])

    def split_heads(self, x: tf.Tensor, heads: int) -> list[tf.Tensor]:
        """[T, H*K] to one [H, b, l, K] a group."""
        return [tf.transpose(tf.reshape(x, [-1, self.length, heads, x.shape[-1] // heads]), [2, 0, 1, 3])]

    def merge_heads(self, parts: list[tf.Tensor], heads: int) -> tf.Tensor:
        """One [H, b, l, K] a group to [T, H*K]."""
        return tf.reshape(tf.transpose(parts[0], [1, 2, 0, 3]), [-1, heads * parts[0].shape[-1]])


class Packed:
    """Real tokens only, with attention in groups of similar length. The methods are those of `Padded`."""

    def __init__(self, lengths: tf.Tensor, length: tf.Tensor, groups: int) -> None:
        self.lengths, self.length = lengths, length
        self.starts = tf.cumsum(lengths, exclusive=True)
        self.real = tf.sequence_mask(lengths, length, tf.float32)
        self._real_places = _places(self.real)
        self._whole = self._group(tf.range(tf.size(lengths)), length)
        by_length, size = tf.argsort(lengths, stable=True), tf.size(lengths)
        self.groups = []
        for number in range(groups):
            # With fewer examples than groups, a group would be empty; it repeats an example as pure padding instead.
            first, end = number * size // groups, (number + 1) * size // groups
            members = by_length[first : tf.maximum(end, first + 1)]
            group = self._group(members, tf.reduce_max(tf.gather(lengths, members)))
            self.groups.append(Group(group.tokens, group.real * tf.cast(end > first, tf.float32)))
        self._routes: dict[int, tuple[tf.Tensor, tf.Tensor, tf.Tensor]] = {}

    def flatten(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(values, [-1]), self._real_places)

    def pad(self, x: tf.Tensor) -> tf.Tensor:
        padded = _move(x, tf.reshape(self._whole.tokens, [-1]), self._real_places)
        return tf.reshape(padded, [-1, self.length, x.shape[-1]])

    def split_heads(self, x: tf.Tensor, heads: int) -> list[tf.Tensor]:
        there, back, _ = self._route(heads)
        width = x.shape[-1] // heads
        rows = _move(tf.reshape(x, [-1, width]), there, back)  # one gather pads, groups and transposes
        parts = tf.split(rows, tf.stack([heads * tf.size(group.real) for group in self.groups]), num=len(self.groups))
        return [
            tf.reshape(part, [heads, *tf.unstack(tf.shape(group.real)), width])
            for part, group in zip(parts, self.groups, strict=True)
        ]

    def merge_heads(self, parts: list[tf.Tensor], heads: int) -> tf.Tensor:
        there, back, real = self._route(heads)
        width = parts[0].shape[-1]
        rows = tf.concat([tf.reshape(part, [-1, width]) for part in parts], 0)
        return tf.reshape(_move(rows, back, there, real), [-1, heads * width])

    def _group(self, members: tf.Tensor, length: tf.Tensor) -> Group:
        lengths = tf.gather(self.lengths, members)
        positions = tf.minimum(tf.range(length), lengths[:, None] - 1)  # padding repeats the last token
        return Group(
            tf.gather(self.starts, members)[:, None] + positions, tf.sequence_mask(lengths, length, tf.float32)
        )

    def _route(self, heads: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Indexes from [T*H] rows to the groups' rows and back, and which of the groups' rows are real."""
        if heads not in self._routes:
            head = tf.range(heads)[:, None, None]
            there = tf.concat([tf.reshape(group.tokens * heads + head, [-1]) for group in self.groups], 0)
            real = tf.concat([tf.tile(tf.reshape(group.real, [-1]), [heads]) for group in self.groups], 0)
            places = _places(real)
            back = tf.gather(places, tf.math.invert_permutation(tf.gather(there, places)))
            self._routes[heads] = there, back, real[:, None]
        return self._routes[heads]


FlatTokens = Padded | Packed


def _places(real: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(tf.reshape(real, [-1]))[:, 0], tf.int32)


def _move(rows: tf.Tensor, there: tf.Tensor, back: tf.Tensor, real: tf.Tensor | None = None) -> tf.Tensor:
    """A gather whose gradient is the gather back, not a scatter. Exact because padding receives no gradient."""

    @own_gradient
    def move(rows: tf.Tensor) -> Any:
        def gradient(grad: tf.Tensor) -> tf.Tensor:
            moved = tf.gather(grad, back)
            return moved if real is None else moved * tf.cast(real, moved.dtype)

        return tf.gather(rows, there), gradient

    return move(rows)
