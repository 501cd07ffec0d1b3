"""What the stages may ask of an engine."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Protocol

from data.store import Batch
from modeling.checkpoints import Weights
from modeling.model import Model
from xltune.workers import Workers

if TYPE_CHECKING:
    from xltune.training.supervisor import Supervisor


class Engine(Protocol):
    workers: Workers
    local_replicas: int  # this worker's devices

    def train(self, supervisor: "Supervisor") -> None:
        """Takes steps until the supervisor is done."""

    def predict(self, model: Model, weights: Weights, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The outputs of each batch, on this worker's devices alone."""

    def close(self) -> None:
        """Frees what is kept between predictions."""
