"""What a call reads and writes. Its folders are locked, and each output is checked before any work starts."""

import contextlib
import glob
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

from xltune.distillation.dump_files import DUMP_FILES
from xltune.distillation.shards import index_folder
from xltune.distillation.teacher_and_student import COMPARISON
from xltune.distillation.transfer import AUGMENTED
from xltune.findings.table_findings import FINDINGS
from xltune.model.model_folder import MODEL_FILES
from xltune.model.selection import Opened
from xltune.model.text_model import Backbone, TextModel
from xltune.processors import UserError, files
from xltune.report.prediction_files import PREDICTIONS, prediction_files
from xltune.runs.kept_arrays import KEPT
from xltune.runs.labelling_files import table_of
from xltune.runs.locks import check_shared, locked, locked_if_used
from xltune.runs.ownership import Written, protect_inputs
from xltune.runs.plan.call_plan import Plan
from xltune.runs.run_record import MODEL, RECORD
from xltune.runs.saved_steps import Checkpoints
from xltune.runs.score_files import FOLDS, SCORE_FILES
from xltune.runs.student_folders import student_folders
from xltune.runs.trained_rows import TRAINED_ROWS
from xltune.runs.written import guarding_writes, tidy
from xltune.settings.parsing import Settings, build_settings, input_paths
from xltune.stages.audit import SUSPECTS
from xltune.stages.export import EXPORT_FILES
from xltune.stages.look_at_table import SPLIT
from xltune.training.baselines import BASELINES
from xltune.training.splits import Splits
from xltune.training.workers import Workers

REPORT = "report.html"
_PRETRAINING_CACHE = ["pretrain.tf_record", "pretrain.tf_record.json"]


def with_writable_output(given: Settings) -> Settings:
    """A run folder may be read-only if all results are sent elsewhere. Lock and cache then go with them."""
    stages, folders = given.stages, given.folders
    uses = (
        (stages.do_predict, folders.predict_dir),
        (stages.do_dump or stages.do_label, folders.result_dir),
        (stages.do_export, folders.export_dir),
    )
    targets = [folder for is_used, folder in uses if is_used]
    needs_output = given.starts_training or stages.do_eval or stages.do_distill or not all(targets)
    if needs_output or not targets or not files.is_read_only(given.output_dir):
        return given
    return build_settings({**given.given, "model_dir": given.model_dir, "output_dir": targets[0]})


@contextlib.contextmanager
def holding_folders(plan: Plan, workers: Workers) -> Iterator[None]:
    """Locks each folder that the call writes to, and guards every write."""
    settings, stages = plan.settings, plan.settings.stages
    shared = [settings.output_dir, settings.model_dir] if settings.starts_training else [settings.output_dir]
    is_written = [
        (settings.pretrained_dir, stages.do_pretrain),
        (settings.predict_dir, stages.do_predict),
        (settings.result_dir, plan.dump.may_dump or stages.do_label),
        (plan.student_dir, stages.do_distill),
        (_student_export(plan), stages.do_distill and stages.do_export and plan.source is not None),
        (settings.export_dir, stages.do_export),
    ]
    students = student_folders(settings.output_dir)
    is_written += [(folder, False) for folder in shared]
    is_written += [(folder, False) for student in students for folder in (student, files.join(student, "export"))]
    folders = files.distinct([*shared, *(folder for folder, written in is_written if written)])
    _check_apart_from_texts([files.final_path(folder) for folder in folders], settings.given)
    with contextlib.ExitStack() as stack:
        with workers.chief_first():
            if workers.is_chief:
                for folder, written in is_written:
                    if written or not files.is_remote(folder):  # without a lock, there is no telling who else writes
                        _clear_after_kill(folder)
                for number, folder in enumerate(folders):
                    is_shared = number < len(files.distinct(shared))
                    stack.enter_context(locked(folder) if is_shared else locked_if_used(folder))
            else:
                for folder in shared:
                    check_shared(folder)
        stack.enter_context(guarding_writes())
        yield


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
            folder = files.final_path(built_in)  # under --overwrite, the user's files are in the old run's folders
            if files.exists(folder) and not files.is_folder(folder):
                raise UserError(f"{folder} is a file, but this call needs a folder of that name. Move or rename it.")
            written = Written(folder)
            for name in written.matching(patterns):
                written.check(name)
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
        yield files.join(settings.model_dir, MODEL), MODEL_FILES, True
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
            prediction_files(model) if settings.prediction_columns.top_k is None else [PREDICTIONS],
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
        yield _student_export(plan), EXPORT_FILES, True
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
    for flags in (vars(plan.data.stored.flags) if plan.data.stored else {}, given):
        for flag, value in input_paths(flags):
            with contextlib.suppress(UserError):  # the stage that needs a missing file says so
                yield from (
                    (path, flag)
                    for path in (
                        files.expand(value, flag) if "_records" in flag else files.each_table(value, f"--{flag}")
                    )
                )
    prefixes = {"predict_ckpt": given["predict_ckpt"].removesuffix(".index")} if "predict_ckpt" in given else {}
    if opened and opened.origin.weights and plan.source and plan.source.path == given.get("init_checkpoint"):
        prefixes["init_checkpoint"] = opened.origin.weights.path
    if opened and opened.selected and opened.selected.weights and "predict_ckpt" in given:
        prefixes["predict_ckpt"] = opened.selected.weights.path
    for flag, prefix in prefixes.items():
        yield from ((prefix, flag), (f"{prefix}.index", flag))


def _check_apart_from_texts(folders: list[str], given: Mapping[str, Any]) -> None:
    """In a folder of texts, every file that is not hidden is read as one."""
    for flag, texts in input_paths(given):
        for folder in folders if flag.endswith("_file") and files.is_folder(texts) else []:
            parts = files.parts_below(texts, folder)
            if parts is not None and not any(part.startswith(".") for part in parts):
                raise UserError(
                    f"This call writes to {folder}, which is inside --{flag}={texts}, so its files would be read as "
                    "texts or as a class. Write to a folder outside it."
                )


def _clear_after_kill(folder: str) -> None:
    """A stage that was killed may never be run again, so any call clears up after it, unless it is still running."""
    for place in (folder, index_folder(files.join(folder, "labeled")), files.join(folder, MODEL)):
        with contextlib.suppress(UserError):
            if any(map(files.is_unfinished, files.names_in(place))):
                with locked(place if files.exists(files.join(place, files.LOCK)) else folder):
                    tidy(place)


def _student_export(plan: Plan) -> str:
    return files.join(plan.student_dir, "export")
