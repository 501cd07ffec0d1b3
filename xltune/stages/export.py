"""`--do_export`: weights without optimiser slots, for xltune, for TensorFlow Serving and for Transformers."""

import logging
import posixpath
import tempfile
from collections.abc import Mapping

import numpy as np

from modeling.checkpoints import Weights, write_huggingface
from processors import UserError, files
from xltune.export.saved_model import write_saved_model
from xltune.model.opening import UNSCOPED
from xltune.model.text_model import Backbone, TextModel
from xltune.plan.recall import with_threshold
from xltune.session import Session
from xltune.settings.parsing import Settings
from xltune.storage.checkpoints import step_of
from xltune.storage.run_folder import RunFolder, RunRecord
from xltune.training.fit import versions
from xltune.training.state import write_checkpoint

log = logging.getLogger("xltune")
_PROBLEM_TYPES = {
    "classification": "single_label_classification",
    "regression": "regression",
    "multilabel": "multi_label_classification",
}


def check(session: Session) -> None:
    settings = session.settings
    target = RunFolder(settings.export_dir)
    holds_run = target.checkpoints.steps() and (not target.record or target.record.identity)
    if holds_run or len(files.distinct([settings.export_dir, settings.model_dir])) == 1:
        raise UserError(f"--export_dir={settings.export_dir} is a run folder. Give the export a folder of its own.")
    if not (settings.starts_training or _only_student(session)) and session.task:
        _ = session.weights


def export(session: Session) -> None:
    """Exports the folder's model, and the student too if this call made one."""
    settings = session.settings
    if not session.workers.is_chief:
        return
    if "student" in session.results:
        folder = RunFolder(settings.student_dir)
        weights = folder.selected()
        assert folder.record and weights
        target = settings.export_dir if _only_student(session) else folder.file("export")
        _export(target, TextModel.read(folder.path, folder.record.model), weights, folder.record, settings)
        session.written["Student's export"] = target
    if _only_student(session):
        return
    if session.training or (session.task and not settings.stages.do_pretrain):
        _export(settings.export_dir, session.model, session.weights, session.source_run, settings)
    else:  # a pretrained encoder has no answers to serve, but can go to Transformers
        encoder = (
            RunFolder(settings.pretrained_dir).selected() if settings.stages.do_pretrain else session.origin.weights
        )
        if encoder is None:
            raise UserError("There are no weights to export. Give --init_checkpoint, or the folder of a run.")
        log.info("%s has no trained head, so only its encoder is exported, for Transformers.", encoder.path)
        _write_huggingface(settings.export_dir, session.backbone, encoder, (), None)
    session.written["Export"] = settings.export_dir


def _only_student(session: Session) -> bool:
    settings = session.settings
    has_teacher = session.training or session.folder.checkpoints.steps() or settings.model.names_model
    return settings.stages.do_distill and not has_teacher


def _export(path: str, model: TextModel, weights: Weights, run: RunRecord | None, settings: Settings) -> None:
    """The export is itself a run folder, which `xltune.load` and `--do_predict` open."""
    folder, step = RunFolder(path), step_of(weights)
    values = {name: weights[name] for name in model.network.specs}
    files.remove(folder.file("huggingface"))
    files.remove(folder.file("saved_model"))
    folder.checkpoints.clear()
    flags = with_threshold(run.flags if run else {}, settings)
    kept = {name: value for name, value in flags.items() if name == "predict_threshold"}
    columns, held_out = (run.columns, run.held_out) if run else ({}, None)
    folder.record = RunRecord(
        model=model.describe(), versions=versions(), flags=kept, columns=columns, held_out=held_out
    )
    folder.write_record()
    model.backbone.write_files(path)
    folder.checkpoints.save(
        step, lambda prefix: write_checkpoint(prefix, values | {"global_step": np.array(step, np.int64)})
    )
    with files.replacing(folder.file("saved_model")) as temporary:
        write_saved_model(temporary, model, values)
    if not model.backbone.is_student:
        family, head = model.backbone.family, model.head
        names = {
            head.kernel: family.head_kernel.format(scope=UNSCOPED),
            head.bias: family.head_bias.format(scope=UNSCOPED),
        }
        if (summary := getattr(model.backbone.config, "summary_type", None)) in ("first", "mean"):
            log.warning("With --summary_type=%s, Transformers gives these logits only for unpadded batches.", summary)
        renamed = {names.get(name, name): value for name, value in values.items()}
        try:
            _write_huggingface(path, model.backbone, renamed, model.task.labels, _PROBLEM_TYPES[model.task.kind])
        except UserError as error:
            log.warning("There is no Hugging Face folder in this export: %s", error)


def _write_huggingface(
    path: str, backbone: Backbone, weights: Mapping[str, np.ndarray], labels: tuple[str, ...], problem_type: str | None
) -> None:
    with files.replacing(posixpath.join(path, "huggingface")) as temporary, tempfile.TemporaryDirectory() as local:
        write_huggingface(
            local,
            config=backbone.config,  # type: ignore[arg-type]  # never a student's
            weights=weights,
            vocabulary=backbone.vocabulary,
            lower_case=backbone.lower_case,
            max_seq_length=backbone.max_seq_length,
            labels=labels,
            problem_type=problem_type,
        )
        files.copy(local, temporary)
