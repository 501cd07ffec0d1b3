"""What a kind of task says about its targets, its loss, its decisions, its output columns and its scores.

`logits` is float [N, outputs]. `targets` has one row an example, in the kind's own form, and so have decisions.
A portable folder has only NumPy, so scikit-learn and SciPy are imported where they are used, and the methods that
build graphs are handed TensorFlow.
"""

import abc
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

Threshold = float | np.ndarray  # in logits: one number, or one for each label


class TaskKind(abc.ABC):
    name: str  # that of its module
    headline_metric: str
    problem_type: str  # its name in a Hugging Face config
    head_scope = "classification"  # how XLNet's original begins the name of such a head
    decision_flags: tuple[str, ...] = ("top_k", "min_confidence", "target_accuracy", "target_recall", "positive_label")

    # How a table writes the label. Only the readers of tables ask.
    has_labels = True  # or else a cell holds a number
    several_labels = False  # a cell may hold any number of labels

    # Words for the report.
    title: str  # {} stands for the number of labels
    sections: tuple[str, ...] = ("classes", "handover")  # those of its own, by their templates
    label_nouns = ("class", "classes")
    guess_title: str  # of the best answer that ignores the text
    guess_metric: str  # by which a model is compared with that answer
    row_score_title = "Accuracy"  # of the mean of `row_scores`
    agreement_title = "Agreement"

    # Targets.

    @abc.abstractmethod
    def targets(self, values: Sequence[Any], labels: Sequence[str]) -> np.ndarray:
        """Each example's label as numbers. One without a label gets zeros, as in the originals."""

    @abc.abstractmethod
    def answers(self, decisions: np.ndarray, labels: Sequence[str]) -> list[Any]:
        """The inverse of `targets`."""

    def target_form(self, label_count: int) -> tuple[tuple[int, ...], int | None]:
        """The shape of one example's target, and the whole number that its values stay below, if they are whole."""
        return (), label_count

    def classes(self, targets: np.ndarray) -> np.ndarray | None:
        """Each row's class, if a row has exactly one."""
        return None

    def has_label(self, targets: np.ndarray, label: int) -> np.ndarray:
        """Which rows have the label of this number."""
        return targets == label

    # Deciding.

    @abc.abstractmethod
    def decide(self, logits: np.ndarray, threshold: Threshold = 0.0) -> np.ndarray:
        """The model's predictions, in the form of targets."""

    def thresholds(self, own: Sequence[float], given: float) -> Threshold:
        """`--predict_threshold`, on top of each label's own threshold if it has one."""
        return np.array(own) + given if len(own) else given

    def fit_thresholds(self, logits: np.ndarray, targets: np.ndarray, metric: str) -> tuple[float, ...]:
        """A threshold for each label that suits the metric, from held-out rows. Empty if none is needed."""
        return ()

    def margins(self, logits: np.ndarray, thresholds: np.ndarray, label: int) -> np.ndarray:
        """For each row, the label's own threshold below which the row is given that label."""
        return logits[:, label].astype(np.float64)

    @abc.abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """float64 [N, labels]."""

    @abc.abstractmethod
    def columns(self, logits: np.ndarray, decisions: np.ndarray) -> dict[str, np.ndarray]:
        """What stands beside each prediction. `confidence` is the probability that it is right."""

    @abc.abstractmethod
    def evidence(self, logits: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """How strongly each row of logits speaks for this one decision."""

    def importance(self, change: float) -> float:
        """How much a word explains, if the evidence falls by `change` without it."""
        return change

    # Scoring.

    @abc.abstractmethod
    def metric_names(self, label_count: int) -> tuple[str, ...]:
        """The keys that `score` can return."""

    def suitable_metric(self, targets: np.ndarray, label_count: int) -> str:
        """The metric to judge a model of these training rows by."""
        return self.headline_metric

    def score(
        self, logits: np.ndarray, targets: np.ndarray, decisions: np.ndarray | None = None, positive: int = 1
    ) -> dict[str, float]:
        """The metrics, as scikit-learn and SciPy define them. One that is undefined on these rows is left out.

        `positive` is the one of two classes that F1 is about.
        """
        if len(targets) == 0:
            return {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # both libraries warn about the input that is answered by omission here
            scores = self._scores(logits, self.decide(logits) if decisions is None else decisions, targets, positive)
        return {name: float(value) for name, value in scores.items() if math.isfinite(value)}

    @abc.abstractmethod
    def _scores(
        self, logits: np.ndarray, decisions: np.ndarray, targets: np.ndarray, positive: int
    ) -> dict[str, float]: ...

    def is_right(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (decisions == targets).reshape(len(targets), -1).all(1)

    def row_scores(self, decisions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.is_right(decisions, targets)

    def agreement(self, decisions: np.ndarray, others: np.ndarray) -> float | None:
        """How alike two models' decisions are, up to 1."""
        return float(self.is_right(decisions, others).mean())

    def doubts(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """How strongly the logits speak against each row's label, below 1. It is 0 where they do not."""
        is_right = self.is_right(self.decide(logits), targets)
        return np.where(is_right, 0, 1 - self.columns(logits, targets)["confidence"])

    @abc.abstractmethod
    def mistake(self, logits: np.ndarray, decision: Any, target: Any, labels: Sequence[str]) -> tuple[float, str]:
        """Of one row that is wrong: how bad that is, and a few words on it."""

    def stated_and_true(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities by which calibration is judged, and whether each came true."""
        return self.probabilities(logits).ravel(), targets.ravel()

    @abc.abstractmethod
    def constant_logits(self, targets: np.ndarray, label_count: int) -> list[np.ndarray]:
        """The best answers that ignore the text, each as one row of logits."""

    # Fitting.

    @abc.abstractmethod
    def losses_and_slopes(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each example's loss, summed over its outputs, and the gradient of that loss in its logits."""

    def mean_loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """What `loss` gives on average."""
        return float(self.losses_and_slopes(logits, targets)[0].mean()) / logits.shape[1]

    def surprise(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """The negative log likelihood of all the targets."""
        return float(self.losses_and_slopes(logits, targets)[0].sum())

    def standardised(self, targets: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The targets at the size at which they are best learnt, with the scale and the offset that undo that."""
        return targets, 1.0, 0.0

    def without_shared_part(self, logits: np.ndarray) -> np.ndarray:
        """The logits less whatever has no effect on probabilities and decisions."""
        return logits

    def inverse_penalty(self, label_count: int, *, of_vectors: bool) -> float:
        """How freely a linear model is fitted to features of unit length: an encoder's vectors, or else n-grams."""
        return 3.0 if of_vectors else 20.0

    def balancing_weights(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """The weights, changed so that each label has the same total. None if there are no labels to balance."""
        return None

    def starting_bias(self, targets: np.ndarray) -> np.ndarray | None:
        """Where a new head's bias starts, if not at zero."""
        return None

    # Graphs.

    distillation_temperature: float | None = None  # None: a student matches the logits themselves

    def dense_targets(self, tf: Any, targets: Any, outputs: int) -> Any:
        """Targets as float [B, outputs]."""
        return tf.reshape(tf.cast(targets, tf.float32), [-1, outputs])

    @abc.abstractmethod
    def loss(self, tf: Any, logits: Any, dense_targets: Any) -> Any:
        """One number an example."""

    def loss_unit(self, scale: float) -> float:
        """What training divides the loss by, for a head whose outputs are multiplied by `scale`."""
        return 1.0

    @abc.abstractmethod
    def activation(self, tf: Any, logits: Any) -> Any:
        """`probabilities`, in a graph. None if there are none."""
