"""What training and prediction ask of an engine. `xltune.training.engines` has the engines."""

from typing import Protocol

from xltune.training.scorer import PredictingEngine
from xltune.training.supervisor import Supervisor


class Engine(PredictingEngine, Protocol):
    def train(self, supervisor: Supervisor) -> None:
        """Takes steps until the supervisor is done."""

    def close(self) -> None:
        """Frees what is kept between predictions."""
