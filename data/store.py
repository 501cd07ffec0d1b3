"""Random access to tokenised examples, without holding them in memory.

A TFRecord file can only be read from its start, but shuffling a whole set and sorting it by length need any row at
any time. So rows are kept, without their padding, in a scratch file on the local disk.
"""

import hashlib
import tempfile
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from xltune.processors import files

# `input_ids` and `segment_ids` [B, L] with the real tokens first, `lengths` [B], and further columns [B, ...].
Batch = dict[str, np.ndarray]

_TOKEN_KEYS = ("input_ids", "segment_ids", "lengths")
_SEGMENT_SHIFT = 24  # a token is stored as one int32: its segment above its id
_ID_MASK = (1 << _SEGMENT_SHIFT) - 1


class Store:
    def __init__(self, chunks: Iterable[Batch], name: str = "the data") -> None:
        """All chunks have the same further columns, of the same widths."""
        self.name = name
        self._dtype = np.dtype([])
        digest = hashlib.sha256()
        lengths = [np.zeros(0, np.int32)]
        used = np.zeros(0, np.int32)
        with files.writing(f"a scratch file in {tempfile.gettempdir()} (TMPDIR)"):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as the store
            weakref.finalize(self, self._file.close)
            for chunk in chunks:
                content, ids = self._pack(chunk)
                digest.update(content)
                view = memoryview(content)
                while view:
                    view = view[self._file.write(view) :]
                lengths.append(chunk["lengths"].astype(np.int32))
                used = np.union1d(used, np.flatnonzero(np.bincount(ids)))
        self.lengths = np.concatenate(lengths)
        self.used_ids = used.astype(np.int32)
        self.fingerprint = hashlib.sha256(digest.digest() + self.lengths.tobytes()).hexdigest()
        self._offsets = np.concatenate([[0], np.cumsum(4 * self.lengths.astype(np.int64) + self._dtype.itemsize)])

    def __len__(self) -> int:
        return len(self.lengths)

    def rows(self, indexes: np.ndarray, length: int) -> Batch:
        tokens = np.zeros((len(indexes), length), np.int32)
        lengths, size = self.lengths[indexes], self._dtype.itemsize
        heads = []
        for row, (index, count) in enumerate(zip(indexes.tolist(), lengths.tolist(), strict=True)):
            content = self._read(index, size + 4 * count)
            heads.append(content[:size])
            tokens[row, :count] = np.frombuffer(content, np.int32, offset=size)
        batch = {"input_ids": tokens & _ID_MASK, "segment_ids": tokens >> _SEGMENT_SHIFT, "lengths": lengths}
        return batch | self._columns(heads)

    def token_ids(self) -> Iterator[np.ndarray]:
        """Those of each row, without padding."""
        for index, count in enumerate(self.lengths.tolist()):
            yield (
                np.frombuffer(
                    self._read(index, self._dtype.itemsize + 4 * count), np.int32, offset=self._dtype.itemsize
                )
                & _ID_MASK
            )

    def sampled_rows(self, most: int, seed: int) -> np.ndarray:
        """The places of that many random rows, or of all, in rising order."""
        return np.sort(np.random.default_rng([seed, 5]).permutation(len(self))[:most])

    def subset(self, rows: np.ndarray, name: str = "") -> "Store":
        """`rows` are distinct places in rising order."""
        if len(rows) == len(self):
            return self
        parts = np.array_split(rows, 1 + len(rows) // 1024)
        return Store(
            (self.rows(part, int(self.lengths[part].max())) for part in parts), name or f"a sample of {self.name}"
        )

    def columns(self) -> Batch:
        """The further columns of every row."""
        return self._columns([self._read(index, self._dtype.itemsize) for index in range(len(self))])

    def _read(self, index: int, size: int) -> bytes:
        self._file.seek(self._offsets[index])
        return self._file.read(size)

    def _columns(self, heads: list[bytes]) -> Batch:
        if not self._dtype.names:
            return {}
        table = np.frombuffer(b"".join(heads), self._dtype)
        return {name: table[name].copy() for name in self._dtype.names}

    def _pack(self, chunk: Batch) -> tuple[bytes, np.ndarray]:
        """A row is its further columns, then its tokens. Returns the chunk's bytes, and its token ids."""
        columns = {name: values for name, values in sorted(chunk.items()) if name not in _TOKEN_KEYS}
        self._dtype = np.dtype([(n, "f4" if v.dtype.kind == "f" else "i4", v.shape[1:]) for n, v in columns.items()])
        heads = np.zeros(len(chunk["lengths"]), self._dtype)
        for name, values in columns.items():
            heads[name] = values
        head_words = np.frombuffer(heads.tobytes(), np.int32).reshape(len(heads), self._dtype.itemsize // 4)
        ids = chunk["input_ids"].astype(np.int32)
        real = np.arange(ids.shape[1]) < chunk["lengths"][:, None]
        words = np.hstack([head_words, ids | (chunk["segment_ids"].astype(np.int32) << _SEGMENT_SHIFT)])
        return words[np.hstack([np.ones(head_words.shape, bool), real])].tobytes(), ids[real]
