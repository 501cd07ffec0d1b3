"""Named weights that stay on disk until they are asked for."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np


class Weights(Mapping[str, np.ndarray]):
    """Arrays by TF1 variable name, floats as float32. Every look-up reads the file; nothing is kept."""

    def __init__(self, path: str, shapes: dict[str, tuple[int, ...]], read: Callable[[str], np.ndarray]) -> None:
        self.path = path
        self.key = path  # tells these values from others, for whatever keeps them or their outputs
        self.shapes = shapes
        self._read = read

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.shapes:
            raise KeyError(name)
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def __repr__(self) -> str:
        return f"Weights({self.path!r}, {len(self)} variables)"
