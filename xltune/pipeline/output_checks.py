"""What a call reads and writes. Each output is checked before any work starts."""

import glob
import tempfile
from collections.abc import Iterator

from xltune.distillation.dump_files import DUMP_FILES
from xltune.distillation.teacher_and_student import COMPARISON
from xltune.distillation.transfer import AUGMENTED
from xltune.findings.drift_file import DRIFT
from xltune.findings.table_findings import FINDINGS
from xltune.model.model_folder import MODEL_FILES
from xltune.model.selection import Opened
from xltune.model.text_model import Backbone, TextModel
from xltune.pipeline.held_folders import checked_folder, input_files, student_export
from xltune.processors import files
from xltune.report.prediction_files import prediction_files
from xltune.runs.kept_arrays import KEPT
from xltune.runs.labelling_files import table_of
from xltune.runs.onnx_model import ONNX_FILES
from xltune.runs.ownership import index_folder, protect_inputs
from xltune.runs.plan.call_plan import Plan
from xltune.runs.run_record import MODEL, RECORD
from xltune.runs.saved_steps import Checkpoints
from xltune.runs.score_files import FOLDS, SCORE_FILES
from xltune.runs.trained_rows import TRAINED_ROWS
from xltune.stages.audit import SUSPECTS
from xltune.stages.export import EXPORT_FILES
from xltune.stages.look_at_table import SPLIT
from xltune.training.baselines import BASELINES
from xltune.training.splits import Splits

REPORT = "report.html"
_PRETRAINING_CACHE = ["pretrain.tf_record", "pretrain.tf_record.json"]


def check_outputs(
    plan: Plan,
    opened: Opened | None = None,
    backbone: Backbone | None = None,
    model: TextModel | None = None,
    splits: Splits | None = None,
) -> None:
    """Refuses the call if it would replace one of its inputs, or a file that xltune did not write."""
    protect_inputs(dict(_inputs(plan, opened)))
    with tempfile.TemporaryDirectory() as copies:
        if backbone:
            with files.guarded_by(None):
                backbone.write_files(copies)
        for built_in, patterns, holds_model in _outputs(plan, model, splits):
            written = checked_folder(built_in, patterns)
            for name in files.files_under(copies) if holds_model else []:
                written.check(name, files.join(copies, name))


def _outputs(plan: Plan, model: TextModel | None, splits: Splits | None) -> Iterator[tuple[str, list[str], bool]]:
    """A folder, patterns for the files and subfolders written in it, and whether it gets the config and vocabulary."""
    settings, stages = plan.settings, plan.settings.stages
    if splits:
        yield settings.output_dir, [glob.escape(name) for name in _caches(plan, splits)], False
    if stages.do_pretrain:
        yield from _run(settings.pretrained_dir, *SCORE_FILES, "bert_model.ckpt.*")
        yield settings.pretrained_dir, [] if settings.pretraining.pretrain_records else _PRETRAINING_CACHE, False
    if stages.do_train:
        yield from _run(settings.model_dir, TRAINED_ROWS, *(SCORE_FILES if stages.do_eval else ()))
    if stages.do_train and "train" in plan.data.source_of("train").tables:
        yield settings.output_dir, [SPLIT, FINDINGS], False
    if stages.do_train or plan.decides:
        yield (
            files.join(settings.model_dir, MODEL),
            [*MODEL_FILES, *(ONNX_FILES if plan.run_flags.get("compact") else ())],
            True,
        )
    if stages.do_train or stages.do_audit or plan.has_baselines:
        yield files.join(settings.output_dir, KEPT), [], False
    if stages.do_eval:
        all_scores = ["eval_all_results.json"] if settings.prediction.eval_all_ckpt else []
        yield settings.output_dir, [*SCORE_FILES, REPORT, *all_scores], False
    if stages.do_train and table_of(plan.run_flags):  # a model from names gets a report even without a score
        yield settings.output_dir, [REPORT], False
    if plan.has_baselines:
        yield settings.output_dir, [BASELINES], False
    if stages.do_predict and model:
        yield (
            settings.predict_dir,
            [*prediction_files(model.backbone.family.name, model.task, settings.prediction_columns), DRIFT],
            False,
        )
    yield (
        settings.output_dir,
        [name for name, on in ((SUSPECTS, stages.do_audit), (FOLDS, settings.iterating.folds)) if on],
        False,
    )
    if plan.dump.may_dump:
        yield settings.result_dir, DUMP_FILES, True
    if stages.do_label:  # `check_label` checks the shards, whose names depend on the data
        yield settings.labeled_dir, [], False
        yield index_folder(settings.labeled_dir), [], False
    if stages.do_distill:
        yield from _run(plan.student_dir, *SCORE_FILES, COMPARISON, REPORT)
        yield files.join(plan.student_dir, MODEL), MODEL_FILES, False
        yield settings.output_dir, [AUGMENTED, f"{AUGMENTED}.json"] if settings.distillation.may_augment else [], False
    if stages.do_distill and stages.do_export and plan.source:
        yield student_export(plan), EXPORT_FILES, True
    if stages.do_export:
        only_encoder = plan.source and not model
        yield settings.export_dir, ["huggingface"] if only_encoder else EXPORT_FILES, not only_encoder


def _run(folder: str, *more: str) -> Iterator[tuple[str, list[str], bool]]:
    yield folder, [RECORD, "checkpoint", *Checkpoints(folder).ahead_of_newest(), *more], True
    yield files.join(folder, "eval"), [], False


def _caches(plan: Plan, splits: Splits) -> list[str]:
    stages, control = plan.settings.stages, plan.settings.control
    uses = []
    if stages.do_train or plan.dump.always:
        uses.append(("train", "train"))
    if plan.dump.always or (
        stages.do_train and (stages.do_eval or control.judges_checkpoints or plan.settings.has_familiarity)
    ):
        uses.append(("dev", "eval"))
    if stages.do_eval:
        uses.append((splits.scored_split(may_lack_labels=stages.do_predict), "eval"))
    if stages.do_predict:
        uses.append((splits.predicted_split(), "predict"))
    texts = splits.texts
    names = [splits.cache_name(split, use) for split, use in uses if not texts.records(split) and texts.has(split)]
    return [*names, *(f"{name}.json" for name in names)]


def _inputs(plan: Plan, opened: Opened | None) -> Iterator[tuple[str, str]]:
    """Each file that the call reads, with its flag."""
    given = plan.settings.given
    yield from input_files(plan)
    prefixes = {"predict_ckpt": given["predict_ckpt"].removesuffix(".index")} if "predict_ckpt" in given else {}
    if opened and opened.origin.weights and plan.source and plan.source.path == given.get("init_checkpoint"):
        prefixes["init_checkpoint"] = opened.origin.weights.path
    if opened and opened.selected and opened.selected.weights and "predict_ckpt" in given:
        prefixes["predict_ckpt"] = opened.selected.weights.path
    for flag, prefix in prefixes.items():
        yield from ((prefix, flag), (f"{prefix}.index", flag))
