"""Locks the folders that a call writes to, and keeps it off the user's files in them. No TensorFlow."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xltune.processors import UserError, files
from xltune.runs.locks import check_shared, locked, locked_if_used
from xltune.runs.ownership import Written, index_folder
from xltune.runs.plan.call_plan import Plan
from xltune.runs.run_record import MODEL
from xltune.runs.student_folders import student_folders
from xltune.runs.written import guarding_writes, tidy
from xltune.settings.parsing import Settings, build_settings, input_paths
from xltune.training.workers import Workers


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
        (student_export(plan), stages.do_distill and stages.do_export and plan.source is not None),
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


def student_export(plan: Plan) -> str:
    return files.join(plan.student_dir, "export")


def input_files(plan: Plan) -> Iterator[tuple[str, str]]:
    """Each file that the flags of the call, or of its run, name as an input. With its flag."""
    for flags in (vars(plan.data.stored.flags) if plan.data.stored else {}, plan.settings.given):
        for flag, value in input_paths(flags):
            with contextlib.suppress(UserError):  # the stage that needs a missing file says so
                yield from (
                    (path, flag)
                    for path in (
                        files.expand(value, flag) if "_records" in flag else files.each_table(value, f"--{flag}")
                    )
                )


def checked_folder(built_in: str, patterns: Sequence[str]) -> Written:
    """Refuses the call if a file that it would write there, by these patterns, is not xltune's to replace."""
    folder = files.final_path(built_in)  # under --overwrite, the user's files are in the old run's folders
    if files.exists(folder) and not files.is_folder(folder):
        raise UserError(f"{folder} is a file, but this call needs a folder of that name. Move or rename it.")
    written = Written(folder)
    for name in written.matching(patterns):
        written.check(name)
    return written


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
