"""What one call has opened. Each part is opened once, when a stage first asks for it."""

import dataclasses
import posixpath
from functools import cached_property
from typing import Any

from data.batching import Padding, SortedBatches
from data.store import Store
from modeling.checkpoints import Weights
from modeling.classifier import Head
from processors import Task, UserError
from xltune.engines.base import Engine
from xltune.engines.devices import uses_tpu
from xltune.evaluation import metrics
from xltune.evaluation.scorer import Scorer
from xltune.model.opening import Origin
from xltune.model.text_model import Backbone, TextModel, new_head, stored_task
from xltune.model.warm_start import no_trained_head, trained_weights
from xltune.origins import origin_of_call, selected_origin
from xltune.plan.inputs import Inputs, remembered_inputs
from xltune.plan.recall import after_pretraining, reading_flags, recalled
from xltune.settings.groups import TrainingFlags
from xltune.settings.parsing import Settings, build_settings
from xltune.splits import Splits
from xltune.storage.run_folder import RunFolder, RunRecord
from xltune.task_choice import task_of_call, task_of_checkpoint


class Session:
    def __init__(self, settings: Settings, engine: Engine) -> None:
        self.engine, self.workers, self.scorer = engine, engine.workers, Scorer(engine)
        self.folder = RunFolder(settings.model_dir)
        self.training = settings.stages.do_train
        goes_on = settings.stages.do_pretrain or (self.training and not self.folder.record)
        if goes_on and (pretraining := RunFolder(settings.pretrained_dir).record):
            settings = after_pretraining(settings, pretraining.flags)
        if settings.stages.do_pretrain and not (self.training or self.folder.checkpoints.steps()):
            settings = build_settings({**settings.given, "do_eval": False})  # pretraining scores itself
        # A call that trains on data of its own is compared with the folder's run. Any other builds on that run.
        apart = (self.training and settings.names_training_data) or settings.only_pretrains
        self._earlier = None if apart else self.folder.record
        self.settings = recalled(settings, self._earlier.flags) if self._earlier else settings
        self.results: dict[str, Any] = {}
        self.written: dict[str, str] = {}  # what the user may want to open, by what it is

    @cached_property
    def origin(self) -> Origin:
        """The model that the call starts from."""
        return origin_of_call(self.settings, self.folder)

    @property
    def backbone(self) -> Backbone:
        return self.origin.backbone

    @cached_property
    def inputs(self) -> Inputs:
        settings, run, task = self.settings, self._earlier, self._trained_task
        if not run:
            columns = self.source_run.columns if self.source_run and not settings.starts_training else None
            return Inputs(settings.data, settings.table, seed=settings.training.seed, known=task, remembered=columns)
        earlier = remembered_inputs(reading_flags(run.flags, settings), run.columns, task)
        # The run's seed holds out the run's rows, whichever seed the call has for its student.
        seed = run.flags.get("seed", TrainingFlags.seed)
        return Inputs(settings.data, settings.table, seed=seed, known=task, earlier=earlier)

    @property
    def source_run(self) -> RunRecord | None:
        """The record of the trained model, which may be another folder's."""
        return self.folder.record or (None if self.settings.starts_training else self._selected.record)

    @cached_property
    def task(self) -> Task | None:
        """None if the call has no labels and its checkpoint no head."""
        checkpoint = None if self.settings.starts_training else self._selected
        return task_of_call(self.inputs, self.settings.table, self._trained_task, checkpoint)

    @cached_property
    def model(self) -> TextModel:
        flags, task = self.settings.model, self.task
        if task is None and self.training:
            raise UserError("--do_train has no data. Give --train_file, --task_name or --train_records.")
        if task is None:
            raise no_trained_head(self._selected)
        if task.pairs and self.backbone.schema.segments < 2:
            raise UserError("The model's type_vocab_size is 1, so it cannot read pairs of texts. Use another model.")
        if self._earlier and "head" in self._earlier.model:
            head = Head(**self._earlier.model["head"])
        else:
            head = new_head(self.backbone, task, scope=flags.cls_scope)
        if flags.head_dropout is not None:
            head = dataclasses.replace(head, dropout=flags.head_dropout)
        return TextModel(self.backbone, task, head)

    @cached_property
    def splits(self) -> Splits:
        family, settings = self.backbone.family, self.settings
        name = posixpath.basename(getattr(settings.model, family.vocabulary_flag) or family.vocabulary_file)
        return Splits(
            self.inputs,
            self.model,
            settings.data,
            folder=settings.output_dir,
            vocabulary_name=name,
            workers=self.workers,
        )

    @cached_property
    def weights(self) -> Weights:
        """The trained checkpoint that this call's results come from. Not to be asked for before training ends."""
        return trained_weights(self.model, self._selected)

    def weights_at(self, step: int) -> Weights:
        return trained_weights(self.model, Origin(self.backbone, self.folder.checkpoints.read(step)))

    @property
    def select_metric(self) -> str:
        return metrics.checked_metric(self.settings.control.select_metric, self.model.task)

    def padding(self, backbone: Backbone) -> Padding:
        hardware = self.settings.hardware
        buckets = hardware.seq_bucket_lengths or ((backbone.max_seq_length,) if uses_tpu(hardware) else ())
        buckets = tuple(sorted({min(bucket, backbone.max_seq_length) for bucket in buckets}))
        return Padding(buckets, hardware.emit_position_ids)

    def sorted_batches(self, store: Store, size_flag: str, backbone: Backbone | None = None) -> SortedBatches:
        backbone = backbone or self.backbone
        size = getattr(self.settings.prediction, size_flag) or backbone.defaults[size_flag]
        return SortedBatches(store, size=size, padding=self.padding(backbone))

    @cached_property
    def _selected(self) -> Origin:
        return selected_origin(self.origin, self.settings, self.folder)

    @cached_property
    def _trained_task(self) -> Task | None:
        """The task of a model that is already trained. It fixes the labels and their order."""
        if self._earlier and "task" in self._earlier.model:
            return stored_task(self._earlier.model)
        return None if self.settings.starts_training else task_of_checkpoint(self._selected, self.settings)
