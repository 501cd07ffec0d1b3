"""Finds texts that share about 85% of their words, in the same order. It takes a time in step with their number.

A text's signature has the lowest of its words and word pairs under each of many hashes. Two signatures agree in a place
as often as the texts do in those (Broder 1997), and only texts that agree in a whole band of places are compared.
"""

import itertools
import re
import zlib

import numpy as np

_BANDS, _BAND = 20, 6
_LEAST_ALIKE = 0.7
_FEWEST_WORDS = 4  # a shorter text is a near duplicate only if it has the very same words
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|\w+")
_FACTORS = np.array([zlib.crc32(b"hash %d" % number) | 1 for number in range(_BANDS * _BAND)], np.uint32)
SIGNATURE_BYTES = len(_FACTORS)


def signature(text: str) -> bytes:
    """All zeros for a text without words."""
    words = _WORD.findall(text.casefold())
    distinct = (
        {*words, *map(" ".join, itertools.pairwise(words))} if len(words) >= _FEWEST_WORDS else {" ".join(words)} - {""}
    )
    if not distinct:
        return bytes(SIGNATURE_BYTES)
    hashes = np.array([zlib.crc32(word.encode(errors="replace")) for word in distinct], np.uint32)
    hashes = (hashes ^ (hashes >> 15))[:, None] * _FACTORS
    return (hashes.min(0) >> 8).astype(np.uint8).tobytes()


def alike_pairs(signatures: bytes | bytearray) -> np.ndarray:
    """[pairs, 2]: enough pairs of places to connect the texts that are alike. Their order makes no difference."""
    table = np.frombuffer(signatures, np.uint8).reshape(-1, SIGNATURE_BYTES)
    rows = np.flatnonzero(table.any(1))
    found = [np.zeros((0, 2), int)]
    for start in range(0, SIGNATURE_BYTES, _BAND):
        # Sorted from this band on, a text stands next to those that agree with it the longest.
        places = np.arange(start, start + 4 * _BAND) % SIGNATURE_BYTES
        keys = np.ascontiguousarray(table[:, places][rows])
        order = np.argsort(keys.view(f"V{len(places)}").ravel(), kind="stable")
        shares_band = (keys[order[1:], :_BAND] == keys[order[:-1], :_BAND]).all(1)
        pairs = rows[np.stack([order[:-1], order[1:]], 1)[shares_band]]
        found.append(pairs[(table[pairs[:, 0]] == table[pairs[:, 1]]).mean(1) >= _LEAST_ALIKE])
    return np.concatenate(found)
