"""What every kind of task says about its targets, its loss, its decisions and its scores.

`logits` is float [N, outputs]. `targets` has one row an example, in the kind's own form, and so have decisions.
scikit-learn and SciPy are slow to import, so they are imported where they are used.
"""

import abc
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

Threshold = float | np.ndarray  # in logits; a multi-label task may have one for each label


class TaskKind(abc.ABC):
    name: str
    headline_metric: str
    problem_type: str  # its name in a Hugging Face config
    has_labels = True  # or else an answer is a number
    several_labels = False  # an example may have any number of labels

    @abc.abstractmethod
    def targets(self, values: Sequence[Any], labels: Sequence[str]) -> np.ndarray:
        """Each example's label as numbers. One without a label gets zeros, as in the originals."""

    @abc.abstractmethod
    def answers(self, decisions: np.ndarray, labels: Sequence[str]) -> list[Any]:
        """The inverse of `targets`."""

    @abc.abstractmethod
    def decide(self, logits: np.ndarray, threshold: Threshold = 0.0) -> np.ndarray:
        """The model's predictions, in the form of targets."""

    @abc.abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """float64 [N, outputs]."""

    @abc.abstractmethod
    def losses_and_slopes(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each example's loss, summed over its outputs, and the gradient of that loss in its logits."""

    @abc.abstractmethod
    def metric_names(self, label_count: int) -> tuple[str, ...]:
        """The keys that `score` can return."""

    def score(self, logits: np.ndarray, targets: np.ndarray, threshold: Threshold = 0.0) -> dict[str, float]:
        """The metrics, as scikit-learn and SciPy define them. One that is undefined on these rows is left out."""
        if len(targets) == 0:
            return {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # both libraries warn about the input that is answered by omission here
            scores = self._scores(logits, self.decide(logits, threshold), targets)
        return {name: float(value) for name, value in scores.items() if math.isfinite(value)}

    @abc.abstractmethod
    def _scores(self, logits: np.ndarray, predictions: np.ndarray, targets: np.ndarray) -> dict[str, float]: ...

    @abc.abstractmethod
    def constant_logits(self, targets: np.ndarray, label_count: int) -> list[np.ndarray]:
        """The best answers that ignore the text, each as one row of logits."""

    # The rest builds TensorFlow graphs. It is handed the module, so that reading data never imports it.

    def dense_targets(self, tf: Any, targets: Any, outputs: int) -> Any:
        """Targets as float [B, outputs]."""
        return tf.reshape(tf.cast(targets, tf.float32), [-1, outputs])

    @abc.abstractmethod
    def loss(self, tf: Any, logits: Any, dense_targets: Any) -> Any:
        """One number an example."""

    @abc.abstractmethod
    def activation(self, tf: Any, logits: Any) -> Any:
        """`probabilities`, in a graph."""
