"""How like the training texts a text is, from 0 to 1. Among texts like those, one in ten is below 0.1.

It joins three signs, each in units of its spread on held-out rows:
- how near the text's vector is to the nearest prototype, which is a mean of a few training rows' vectors;
- how much of the vector lies along the directions in which the training rows vary;
- how far the likeliest class stands out from the others.

    N texts   D a vector's width   P prototypes   R directions
"""

import dataclasses
import hashlib
import io
from dataclasses import dataclass

import numpy as np

FAMILIARITY = "familiarity.npz"
_CHUNK = 2048


@dataclass(frozen=True, eq=False)
class Region:
    """Where the vectors of some training rows lie, once they have a length of 1."""

    prototypes: np.ndarray  # [P, D]
    centre: np.ndarray  # [D]
    directions: np.ndarray  # [R, D]. One along which the rows hardly vary is shorter than 1.

    def signs(self, vectors: np.ndarray) -> np.ndarray:
        """The first two signs, [N, 2]."""
        found = []
        for part in np.array_split(unit_length(vectors), 1 + len(vectors) // _CHUNK):
            along = np.square(unit_length(part - self.centre) @ self.directions.T).sum(1)
            found.append(np.stack([(part @ self.prototypes.T).max(1), along], 1))
        return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class Familiarity:
    region: Region
    known: np.ndarray  # bool [outputs]: the classes that may stand out, which a class of unknown texts may not
    weights: np.ndarray  # [3], of the signs
    quantiles: np.ndarray  # of the weighted sum on held-out rows, evenly spaced and rising

    def of(self, logits: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.of_signs(all_signs(self.region.signs(vectors), logits, self.known))

    def of_signs(self, signs: np.ndarray) -> np.ndarray:
        """Below the lowest held-out row it keeps falling, so that strange texts can still be ranked."""
        total, shares = signs @ self.weights, (np.arange(len(self.quantiles)) + 0.5) / len(self.quantiles)
        return np.interp(total, self.quantiles, shares) / (1 + np.maximum(self.quantiles[0] - total, 0))

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(values.tobytes() for values in self._arrays().values())).hexdigest()

    def to_bytes(self) -> bytes:
        np.savez(content := io.BytesIO(), **self._arrays())  # type: ignore[arg-type]
        return content.getvalue()

    def _arrays(self) -> dict[str, np.ndarray]:
        return vars(self.region) | {name: value for name, value in vars(self).items() if name != "region"}

    @classmethod
    def from_bytes(cls, content: bytes) -> "Familiarity":
        arrays = dict(np.load(io.BytesIO(content)))
        return cls(Region(*(arrays.pop(field.name) for field in dataclasses.fields(Region))), **arrays)


def all_signs(of_region: np.ndarray, logits: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[N, 3]."""
    return np.column_stack([of_region, logits[:, known].max(1) - logits.mean(1)]).astype(np.float64)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
