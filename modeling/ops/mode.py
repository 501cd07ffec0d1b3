"""How one forward pass runs: its shapes, its precision and its dropout."""

import zlib
from dataclasses import dataclass, field

import tensorflow as tf

_POOL_ROWS, _POOL_WIDTH = 2048, 32


@dataclass
class Mode:
    """`noise` is (seed, step, stream); without it there is no dropout. Masks depend on nothing else."""

    padded: bool = False  # keep the batch's own shape, as XLA needs; otherwise work on real tokens only
    dtype: tf.DType = tf.float32
    noise: tuple[int, tf.Tensor, tf.Tensor] | None = None
    _draws: int = 0
    _pools: dict[float, tf.Tensor] = field(default_factory=dict)

    def dropout(self, x: tf.Tensor, rate: float) -> tf.Tensor:
        if self.noise is None or rate == 0:
            return x
        mask = self._mask(tf.shape(x), rate) if self.padded else self._pooled_mask(x, rate)
        return x * tf.cast(mask, x.dtype)

    def _mask(self, shape: tf.Tensor, rate: float) -> tf.Tensor:
        return tf.cast(tf.random.stateless_uniform(shape, self._next_seed()) >= rate, tf.float32) / (1 - rate)

    def _pooled_mask(self, x: tf.Tensor, rate: float) -> tf.Tensor:
        # Random numbers are slow on a CPU. Each pass draws one pool of short masks at the exact rate, and every
        # stretch of 32 values copies a random one of them: one number for 32 values.
        if rate not in self._pools:
            self._pools[rate] = self._mask([_POOL_ROWS, _POOL_WIDTH], rate)
        size = tf.size(x)
        stretches = (size + _POOL_WIDTH - 1) // _POOL_WIDTH
        picks = tf.random.stateless_uniform([stretches], self._next_seed(), 0, _POOL_ROWS, tf.int32)
        return tf.reshape(tf.reshape(tf.gather(self._pools[rate], picks), [-1])[:size], tf.shape(x))

    def _next_seed(self) -> tf.Tensor:
        assert self.noise is not None
        seed, step, stream = self.noise
        self._draws += 1
        site = zlib.crc32(f"{seed}/{self._draws}".encode()) >> 2
        return tf.stack([site + stream, step])
