"""What one call has opened. Each part is opened once, when a stage first asks for it."""

import dataclasses
import logging
import posixpath
from functools import cached_property
from typing import Any

from data import files
from data.batching import Padding, SortedBatches
from data.store import Store
from data.token_records import describe_records, padded_length
from modeling.checkpoints import Weights, read_checkpoint
from modeling.checkpoints.tf1 import prefix_of
from processors import InputError, Task
from xltune import metrics
from xltune.engines.base import Engine
from xltune.engines.devices import uses_tpu
from xltune.inputs import Inputs
from xltune.origins import Origin, names_model, open_origin, run_origin, task_of_head
from xltune.scoring import Scorer
from xltune.settings.fields import with_defaults
from xltune.settings.parsing import Settings, build_settings, parse_flags
from xltune.settings.recall import recalled
from xltune.splits import Splits
from xltune.storage.run_folder import RunFolder
from xltune.text_model import Backbone, TextModel, new_head, stored_task
from xltune.warm_start import trained_weights

log = logging.getLogger("xltune")


class Session:
    def __init__(self, settings: Settings, engine: Engine) -> None:
        self.engine, self.workers, self.scorer = engine, engine.workers, Scorer(engine)
        self.folder = RunFolder(settings.model_dir)
        self.training = settings.stages.do_train
        # A call that names its training data is compared with the folder's run. Any other builds on that run.
        self._earlier = None if self.training and settings.names_training_data else self.folder.record
        self.settings = recalled(settings, self._earlier.flags) if self._earlier else settings
        self.results: dict[str, Any] = {}
        self.written: dict[str, str] = {}  # what the user may want to open, by what it is

    @property
    def pretrained_dir(self) -> str:
        return posixpath.join(self.settings.model_dir, "pretrained")

    @property
    def student_dir(self) -> str:
        return posixpath.join(self.settings.output_dir, "student")

    @cached_property
    def origin(self) -> Origin:
        """The folder's own run, unless the call starts one. A folder that an original wrote has only the weights."""
        flags, folder = self._model_flags, self.folder
        starts = self.training or self.settings.stages.do_pretrain
        if folder.record and not (starts and names_model(flags)):
            return run_origin(folder, folder.checkpoints.newest(), flags)
        path = flags.init_checkpoint
        if not path and not starts:
            path = self.settings.prediction.predict_ckpt or ((own := folder.checkpoints.newest()) and own.path) or None
        if not names_model(flags) and not path:
            path = next((f for f in (folder.path, self.pretrained_dir) if RunFolder(f).checkpoints.steps()), None)
        if not names_model(flags) and not path:
            raise InputError(
                f"There is no model: {folder.path} holds no checkpoint. Give --init_checkpoint and --do_train."
            )
        return open_origin(path, flags)

    @property
    def backbone(self) -> Backbone:
        return self.origin.backbone

    @cached_property
    def inputs(self) -> Inputs:
        settings, record = self.settings, self._earlier
        known, earlier = self._known_task, None
        if record:
            stored = build_settings(parse_flags(record.flags))
            data = dataclasses.replace(stored.data, predict_file=None, overwrite_data=settings.data.overwrite_data)
            earlier = Inputs(data, stored.table, seed=stored.training.seed, known=known, remembered=record.columns)
        remembered = record.columns if record else None
        return Inputs(
            settings.data,
            settings.table,
            seed=settings.training.seed,
            known=known,
            remembered=remembered,
            earlier=earlier,
        )

    @cached_property
    def task(self) -> Task | None:
        """None if the call has no labels and its checkpoint no head."""
        known, named, table = self._known_task, self.inputs.named_task, self.settings.table
        if self._earlier and known and named and (named.kind, named.labels) != (known.kind, known.labels):
            raise InputError(
                f"{self.folder.path} was trained on {known.name} ({', '.join(known.labels) or known.kind}), not on "
                f"{named.name} ({', '.join(named.labels) or named.kind}). Use that task, or another folder."
            )
        if task := named or known or self.inputs.task:
            return task
        patterns = [(self.inputs.records(split), f"--{split}_records") for split in ("train", "dev")]
        if paths := [path for pattern, flag in patterns if pattern for path in files.expand(pattern, flag)]:
            from_head = None if self.training else task_of_head(self._checkpoint_origin, table.labels)
            return from_head or describe_records(paths, table.labels, table.is_regression)
        return None

    @cached_property
    def model(self) -> TextModel:
        flags, origin, task = self.settings.model, self.origin, self.task
        if task is None and self.training:
            raise InputError("--do_train has no data. Give --train_file, --task_name or --train_records.")
        if task is None:
            task = Task("custom", "classification", ("0", "1"), "eval_accuracy", False)  # refused for its head
        if task.pairs and self.backbone.schema.segments < 2:
            raise InputError("The model's type_vocab_size is 1, so it cannot read pairs of texts. Use another model.")
        head = new_head(self.backbone, task, scope=flags.cls_scope, dropout=flags.head_dropout)
        if self._earlier and origin.head:
            head = dataclasses.replace(
                origin.head, dropout=origin.head.dropout if flags.head_dropout is None else head.dropout
            )
        return TextModel(self.backbone, task, head)

    @cached_property
    def splits(self) -> Splits:
        family = self.backbone.family
        name = posixpath.basename(getattr(self.settings.model, family.vocabulary_flag) or family.vocabulary_file)
        return Splits(
            self.inputs, self.model, folder=self.settings.output_dir, vocabulary_name=name, workers=self.workers
        )

    @cached_property
    def weights(self) -> Weights:
        """The trained checkpoint that this call's results come from. Not to be asked for before training ends."""
        return self.trained(self._checkpoint_origin.weights)

    def trained(self, checkpoint: Weights | None) -> Weights:
        origin = dataclasses.replace(self.origin, weights=checkpoint)
        if self.folder.checkpoints.steps() and not (self._earlier and self.origin.head):
            origin = Origin(self.backbone, checkpoint)  # the folder's weights, whatever they were started from
        return trained_weights(self.model, origin)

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
        size = getattr(with_defaults(self.settings.prediction, backbone.defaults), size_flag)
        return SortedBatches(store, size=size, padding=self.padding(backbone))

    @property
    def _known_task(self) -> Task | None:
        """The task of a model that is already trained. It fixes the labels and their order."""
        if self._earlier:
            return stored_task(self._earlier.model) if "task" in self._earlier.model else None
        if self.training or self.settings.stages.do_pretrain:
            return None
        data, table = self.settings.data, self.settings.table
        labelled = self.settings.names_training_data or data.dev_file is not None or data.dev_records
        origin = self._checkpoint_origin
        task = origin.task or (None if labelled else task_of_head(origin, table.labels))
        return task and dataclasses.replace(task, pairs=task.pairs or table.text_b_column is not None)

    @property
    def _checkpoint_origin(self) -> Origin:
        settings = self.settings
        if path := settings.prediction.predict_ckpt:
            if not (prefix := prefix_of(path)):
                raise InputError(
                    f"--predict_ckpt={path} is not a checkpoint. Give a prefix such as out/model.ckpt-1000."
                )
            return dataclasses.replace(self.origin, weights=read_checkpoint(prefix))
        if not self.folder.checkpoints.steps():
            return self.origin
        how = settings.control.select_checkpoint
        metric = self.select_metric if settings.control.select_metric and self.folder.record else None
        return dataclasses.replace(self.origin, weights=self.folder.selected(how, metric))

    @property
    def _model_flags(self) -> Any:
        """Ready records bring their own length."""
        flags, data = self.settings.model, self.settings.data
        named = {
            "train": data.train_records,
            "dev": data.dev_records,
            "pretrain": self.settings.pretraining.pretrain_records,
        }
        for split, patterns in named.items():
            if patterns and not flags.max_seq_length and not self._earlier:
                length = padded_length(files.expand(patterns, f"--{split}_records")[0])
                return dataclasses.replace(flags, max_seq_length=length)
        return flags
