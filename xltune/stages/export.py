"""`--do_export`: the finished model, for xltune, ONNX Runtime, TensorFlow Serving and Transformers."""

import logging
from collections.abc import Callable

import numpy as np

from xltune.data.store import Store
from xltune.distillation.teacher_and_student import Distilled
from xltune.export.huggingface import export_classifier, export_encoder
from xltune.export.saved_model import write_saved_model
from xltune.model.model_folder import MODEL_FILES, write_model
from xltune.model.opening import Origin
from xltune.model.trained import Trained
from xltune.processors import UserError, files
from xltune.runs import portable_files
from xltune.runs.plan.recall import PREDICTION_COLUMNS
from xltune.runs.provenance import write_provenance
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord, read_record, text_columns
from xltune.runs.trained_rows import TRAINED_ROWS, rows_trained_on
from xltune.runs.written import writing_together
from xltune.scoring.goals import GOALS, Goals
from xltune.settings.groups import DecisionFlags, ExportFlags
from xltune.stages import Call
from xltune.training.finishing import stored_held_out

log = logging.getLogger("xltune")

# What an export writes, besides the config and vocabulary. A folder stands for all that it holds.
EXPORT_FILES = [*MODEL_FILES, "saved_model", "huggingface"]
# People work in this folder, so whatever else they and Python leave there stays.
EXPORT_FILES += [f"{portable_files.NAME}/{name}" for name in (*portable_files.DATA, *portable_files.PROGRAMS)]
EXPORT_FILES += [f"{portable_files.NAME}/{name}" for name in (portable_files.TRAINING, TRAINED_ROWS)]
_SAMPLE_TEXTS = 700  # to time the portable model on, and to compare int8 with
_VOCABULARY_TEXTS = 20_000  # whose tokens a trimmed vocabulary keeps


def check_export_folder(call: Call) -> None:
    if not call.settings.stages.do_export:
        return
    target = RunFolder(folder := call.settings.export_dir)
    holds_run = target.checkpoints.steps() and not (target.record and target.record.is_finished_model)
    run = call.settings.model_dir
    if holds_run or len(files.distinct([folder, run, files.join(run, "model")])) < 3:
        raise UserError(f"--export_dir={folder} is a run folder. Give the export a folder of its own.")


def check_export(call: Call) -> None:
    if not (call.settings.stages.do_export and call.splits):
        return
    asked = [name for name in ("quantize", "trim_vocabulary") if getattr(call.settings.export, name)]
    if not call.splits.tokens_at_hand(_SAMPLE_TEXTS) and asked:
        raise UserError(f"--{asked[0]} needs texts like those that the model will get. Give some as --unlabeled_file.")


def export(call: Call, origin: Origin | None, trained: Trained | None, student: Distilled | None) -> None:
    """The folder's model, and the student too if this call made one."""
    settings, stages = call.settings, call.settings.stages
    if not (stages.do_export and call.is_chief):
        return
    if student:
        path, model = files.join(student.folder, "export") if origin else settings.export_dir, student.scored.trained
        _export(model, student.folder, student.record, path, student.sample, settings.export)
        call.summary.wrote("Student's export", path, of_model=False)
    if trained and call.splits and (stages.do_train or not stages.do_pretrain):
        record = read_record(settings.model_dir) if stages.do_train else call.plan.source_run
        _export(trained, settings.model_dir, record, settings.export_dir, call.splits.tokens_at_hand, settings.export)
    elif origin:
        if origin.weights is None:
            raise UserError("There are no weights to export. Give --init_checkpoint, or the folder of a run.")
        log.info("%s has no trained head, so only its encoder is exported, for Transformers.", origin.weights.path)
        export_encoder(files.join(settings.export_dir, "huggingface"), origin.backbone, origin.weights)
    if origin:
        call.summary.wrote("Export", settings.export_dir)


def _export(
    trained: Trained,
    folder: str,
    run: RunRecord | None,
    path: str,
    texts: Callable[[int], Store | None],
    options: ExportFlags,
) -> None:
    """The top of an export is a finished model, which `xltune.load` and `--do_predict` open.

    `folder` is that of the model's run, and `texts` gives at most so many of its texts.
    """
    from xltune.export.portable import write_portable  # ONNX is slow to import

    model, run = trained.model, run or RunRecord(model={})
    values: dict[str, np.ndarray] = {name: trained.weights[name] for name in model.network.specs}
    flags = {name: run.flags[name] for name in PREDICTION_COLUMNS if name in run.flags}
    record = RunRecord(model={}, hub=run.hub, flags=flags, columns=run.columns, held_out=run.held_out)
    with writing_together(path, instead_of=[*EXPORT_FILES, portable_files.NAME]) as scratch:
        write_model(scratch, trained, record, rows_trained_on(trained.weights))
        if trained.table:
            log.info("Only the portable folder can hold feature columns and several targets, so it is the one export.")
        else:
            with files.replacing(files.join(scratch, "saved_model")) as temporary:
                write_saved_model(temporary, trained, values)
            if not model.backbone.is_student:
                export_classifier(files.join(scratch, "huggingface"), trained, values)
        portable = files.join(scratch, portable_files.NAME)
        write_portable(
            portable,
            trained,
            values,
            text_columns(run.columns),
            texts(_SAMPLE_TEXTS),
            quantize=options.quantize,
            goals=_goals(folder, trained) if options.quantize or options.trim_vocabulary else None,
            trim_to=texts(_VOCABULARY_TEXTS) if options.trim_vocabulary else None,
        )
        if files.exists(portable):
            write_provenance(portable, model.task, record, rows_trained_on(trained.weights))
    if description := portable_files.description_in(path, trained.logits_fingerprint):
        log.info("%s: %s", files.join(path, portable_files.NAME), portable_files.summary_of(description))


def _goals(folder: str, trained: Trained) -> Goals | None:
    """None if the model has no goal, or if it is not a run's own and so has no held-out rows."""
    held, finished = stored_held_out(folder, trained), RunFolder(folder).finished
    if not (held and finished and finished.record):
        return None
    flags = DecisionFlags(**{name: value for name, value in finished.record.flags.items() if name in GOALS})
    return Goals(flags, held) if flags.needs_held_out_rows else None
