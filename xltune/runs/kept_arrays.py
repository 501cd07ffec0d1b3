"""Arrays that take long to compute, such as an encoder's vectors. A run folder keeps them by their inputs."""

import io
import zipfile
from collections.abc import Mapping

import numpy as np

from xltune.processors import files

KEPT = "vectors"


def read_arrays(path: str) -> dict[str, np.ndarray]:
    """Empty if the file is missing or damaged."""
    try:
        return dict(np.load(io.BytesIO(files.read_bytes(path)))) if files.exists(path) else {}
    except (ValueError, EOFError, OSError, zipfile.BadZipFile):
        return {}


def write_arrays(path: str, arrays: Mapping[str, np.ndarray]) -> None:
    np.savez(content := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    files.write_bytes(path, content.getvalue())


def kept_path(run: str, title: str, *inputs: object) -> str:
    return files.join(run, KEPT, f"{title}-{files.fingerprint(*inputs)[:16]}.npz")
