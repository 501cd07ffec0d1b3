"""Fine-tuning on a table: its job and its starting weights, for all of the rows or for those outside a fold."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xltune import console
from xltune.data.cache import Split
from xltune.linear.blocks import Vectors
from xltune.linear.solver import Labelled, Linear
from xltune.model.opening import Origin
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.model.warm_start import head_sources, starting_weights, with_values
from xltune.modeling.checkpoints import Weights
from xltune.modeling.objectives.classifier import Classifier, Head
from xltune.processors import files
from xltune.settings.groups import TrainingFlags
from xltune.training.frozen_vectors import FrozenVectors
from xltune.training.further_rows import FurtherRows, TargetRows
from xltune.training.job import as_identity, build_job
from xltune.training.scorer import Evaluation, Scorer
from xltune.training.state import Job


@dataclass(frozen=True, kw_only=True)
class FineTuning:
    """Checked, and ready to start."""

    model: TextModel
    flags: TrainingFlags
    split: Split
    labelled: Labelled
    evaluation: Evaluation | None  # of the checkpoints, on dev rows
    select_metric: str
    accumulation: int
    scorer: Scorer
    vectors: FrozenVectors
    further: FurtherRows | None = None
    further_losses: Sequence[TargetRows] = ()  # the further targets among the split's rows, if the encoder is trained

    @property
    def is_linear(self) -> bool:
        """Whether the encoder stays as it is, so that the probe is the whole model."""
        return not self.flags.learning_rate and bool(self.flags.probe_rows)

    @property
    def all_rows(self) -> np.ndarray:
        return np.arange(len(self.split.store))

    @property
    def probed_rows(self) -> np.ndarray:
        return self.split.store.sampled_rows(self.flags.probe_rows or len(self.split.store), self.flags.seed)

    def identity(self) -> dict[str, Any]:
        """What a call must share with the run to continue it, besides its starting weights."""
        further = [(one.rows.tolist(), one.labelled.targets.tolist()) for one in self.further_losses]
        return {
            "training data": self.split.store.fingerprint,
            "labels": self.model.task.labels,
            "model": {key: value for key, value in self.model.describe().items() if key != "task"},
            **as_identity(self.flags, without=("train_steps", "num_train_epochs")),
            **({"further targets": files.fingerprint(further)} if further else {}),
        }

    @cached_property
    def network(self) -> Classifier:
        """With a head for each further target, which shapes the encoder. The finished heads are fitted anew."""
        heads = tuple(
            Head(
                kind=one.labelled.task.kind,
                outputs=max(1, len(one.labelled.task.labels)),
                kernel=f"further_{number}/kernel",
                bias=f"further_{number}/bias",
            )
            for number, one in enumerate(self.further_losses)
        )
        return dataclasses.replace(self.model.network, further=heads) if heads else self.model.network

    def job(self, rows: np.ndarray) -> Job:
        """Fewer rows get fewer steps, and so as many passes."""
        flags, share, weights = self.flags, len(rows) / len(self.split.store), self.labelled.at(rows).weights
        assert weights is not None
        scaled = {name: getattr(flags, name) for name in ("train_steps", "warmup_steps")}
        scaled = {name: max(1, round(steps * share)) for name, steps in scaled.items() if steps}
        columns = {"weight": weights}
        for number, one in enumerate(self.further_losses):
            spread = one.standardised().for_all(len(self.split.store)).at(rows)
            columns |= {
                f"further_{number}": spread.targets,
                f"further_{number}_weight": np.asarray(spread.weights, np.float32),
            }
        return build_job(
            self.network,
            self.split.store.subset(rows),
            dataclasses.replace(flags, **scaled),
            backbone=self.model.backbone,
            padding=self.scorer.padding(self.model.backbone),
            accumulation=self.accumulation,
            finish=lambda batch, own, _: batch.update({name: values[own] for name, values in columns.items()}),
        )

    def start(self, origin: Origin, rows: np.ndarray) -> Weights:
        """From a head that already fits, the first steps refine the encoder, not distort it (Kumar et al. 2022)."""
        head, carried_over = self.model.head, head_sources(self.model, origin, training=True)
        weights = starting_weights(self.network.specs, origin.weights, self.flags.seed, carried_over)
        if self.flags.probe_rows:
            taught = np.intersect1d(self.probed_rows, rows)
            block = self.probe_block(origin, taught)
            self.vectors.close()  # training needs the memory
            for other, one in zip(self.network.further, self.further_losses, strict=True):
                if len((own := one.standardised().where(np.isin(one.rows, taught))).rows):
                    probe = Vectors(block.values).fit(np.searchsorted(taught, own.rows), own.labelled)
                    weights = with_values(weights, {other.kernel: probe.kernel, other.bias: probe.bias})
            return self._with_probe(weights, block, taught)
        first_bias = None if carried_over else self.model.task.rules.starting_bias(self.labelled.targets[rows])
        return weights if first_bias is None else with_values(weights, {head.bias: first_bias})

    def ended(self, trained: Trained, rows: np.ndarray) -> Trained:
        """After training on those rows. The contrastive loss moves the vectors further than the head can follow."""
        if not self.flags.contrastive:
            return trained
        taught = np.intersect1d(self.probed_rows, rows)
        outputs = self.scorer.of_model(trained, self.split.store.subset(taught), "predict_batch_size", "pooled")
        return dataclasses.replace(
            trained, weights=self._with_probe(trained.weights, Vectors(outputs["pooled"]), taught)
        )

    def _with_probe(self, weights: Weights, vectors: Vectors, rows: np.ndarray) -> Weights:
        head, probe = self.model.head, vectors.fit(np.arange(len(rows)), self.labelled.at(rows))
        kernel, bias = probe.kernel / head.scale, (probe.bias - np.array(head.offsets or 0)) / head.scale
        return with_values(weights, {head.kernel: kernel.T if head.transposed else kernel, head.bias: bias})

    def probe_block(self, origin: Origin, rows: np.ndarray) -> Vectors:
        """The vectors of those rows before training. A head of labels that is carried over is corrected."""
        task, head, own = self.model.task, self.model.head, None
        with console.quiet():
            carried_over = head_sources(self.model, origin, training=True)
        if task.labels and carried_over:
            kernel = carried_over[head.kernel]()
            own = Linear(kernel.T if head.transposed else kernel, carried_over[head.bias]())
        encoder = dataclasses.replace(origin, backbone=self.model.backbone)
        return Vectors(self.vectors.of(encoder, self.split.store.subset(rows), pairs=task.pairs), own)
