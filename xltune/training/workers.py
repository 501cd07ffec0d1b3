"""The processes of one run, and the little that they tell each other outside the training step."""

import contextlib
import io
import json
import os
from collections.abc import Callable, Iterator

import numpy as np

from xltune.data.batching import Share
from xltune.data.store import Batch
from xltune.processors import UserError


def cluster() -> tuple[list[str], int]:
    """The addresses of the workers that TF_CONFIG names, the chief first, and this one's place among them."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs, index = config.get("cluster", {}), 0
        chiefs, workers = (list(jobs.get(job, ())) for job in ("chief", "worker"))
        if len(chiefs + workers) > 1:
            job, index = config["task"]["type"], config["task"]["index"]
            jobs[job][index]
            index += len(chiefs) if job == "worker" else 0
    except (ValueError, AttributeError, LookupError, TypeError):
        raise UserError(
            'TF_CONFIG is not of the form {"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", '
            '"index": 0}}. Correct or unset it.'
        ) from None
    if others := set(jobs) - {"chief", "worker"}:
        raise UserError(f"TF_CONFIG names a '{min(others)}' job. Only 'chief' and 'worker' are used: remove it.")
    return chiefs + workers, index


def cluster_size() -> int:
    return max(1, len(cluster()[0]))


class Workers:
    """One process by default. Of several, every method must be called by all, in the same order."""

    def __init__(self, share: Share | None = None, gather: Callable[[np.ndarray], np.ndarray] = np.atleast_2d) -> None:
        """`gather` takes [n] 32-bit integers from each worker, and gives [workers, n] to all."""
        self.share, self._gather = share or Share(), gather

    @property
    def is_chief(self) -> bool:
        return self.share.index == 0

    def wait(self) -> None:
        self.highest(0)

    def highest(self, number: int) -> int:
        return int(self._gather(np.array([number], np.int32)).max())

    def merge(self, mine: Batch) -> Batch:
        """The sum of arrays in which each worker has filled its own rows. A worker with no rows passes nothing."""
        if self.share.count == 1:
            return mine
        packed = io.BytesIO()
        np.savez(packed, **mine)  # type: ignore[arg-type]
        content = packed.getvalue()
        sizes = self._gather(np.array([len(content)], np.int32))[:, 0]
        words = np.frombuffer(content.ljust(-(-int(sizes.max()) // 4) * 4, b"\0"), np.int32)
        merged: Batch = {}
        for size, row in zip(sizes, self._gather(words), strict=True):
            for key, values in np.load(io.BytesIO(row.tobytes()[:size])).items():
                merged[key] = merged[key] + values if key in merged else values
        return merged

    @contextlib.contextmanager
    def chief_first(self) -> Iterator[None]:
        """The others enter the block when the chief has left it, and so find what it wrote."""
        if not self.is_chief:
            self.wait()
        yield
        if self.is_chief:
            self.wait()
