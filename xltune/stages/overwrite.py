"""`--overwrite`. The new run is built in a hidden subfolder, and takes the old one's place when it is finished."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from xltune.processors import UserError, files
from xltune.runs.clearing import OWN_FOLDER, AnotherRun, clear_run, files_of_run, folders_of_run, replace_runs
from xltune.runs.locks import locked
from xltune.runs.ownership import LIST, Written
from xltune.runs.plan.recall import run_flags
from xltune.runs.recovery import recover
from xltune.runs.run_record import RECORD, checkpoint_steps, read_record
from xltune.settings.groups import Folders
from xltune.settings.parsing import FLAGS, Settings, build_settings, input_paths

log = logging.getLogger("xltune")
Result = TypeVar("Result")
_STAMP = ".flags.json"  # says which flags the unfinished new run has
_DATA_FLAGS = ("_records", "train_file")  # which may be patterns


def overwrite(settings: Settings, call: Callable[[Settings], Result]) -> Result:
    """Makes the call with its folders moved aside. Made again, it goes on from the new run's last checkpoint."""
    folders = _run_folders(settings)
    _check_old_run(settings, folders)
    flags = {name: value for name, value in run_flags(settings.given).items() if FLAGS[name].group is not Folders}
    built, stamp = [files.join(folder, files.NEW_RUN) for folder in folders], {"flags": files.fingerprint(flags)}
    beside = build_settings({name: _moved(name, value, folders) for name, value in settings.given.items()})
    log.info("The run in %s is replaced once the new one is finished (--overwrite).", settings.model_dir)
    with _naming_final_paths():
        for folder in built:
            recover(folder)
        if files.read_stamp(files.join(built[-1], _STAMP)) != stamp:
            _start_afresh(built, stamp)
        before = _saved_steps(built)
        try:
            try:
                result = call(beside)
            except AnotherRun:  # the data has changed since the interrupted call
                _start_afresh(built, stamp)
                before, result = {}, call(beside)
        except BaseException:
            if not _saved_steps(built):
                with contextlib.suppress(UserError):  # another call is building there
                    _discard(built)
            raise
    if _was_stopped(before, _saved_steps(built), settings.control.stop_after_steps):
        log.info("The new run is unfinished, so it waits in %s. Run the command again to go on.", built[-1])
    else:
        replace_runs(folders, files.NEW_RUN)
    return result


def _run_folders(settings: Settings) -> list[str]:
    """The output folder, and then the model's, unless one is a part of the other's run."""
    output, model = settings.output_dir, settings.model_dir
    if _own_parts(output, model) is not None:
        return [output]
    return [model] if _own_parts(model, output) else [output, model]


def _own_parts(run: str, folder: str) -> list[str] | None:
    """The names that lead to a folder from the run's. None if the folder is no part of the run."""
    parts = files.parts_below(run, folder)
    return parts if parts is not None and all(map(OWN_FOLDER.fullmatch, parts)) else None


def _moved(flag: str, value: str, runs: list[str]) -> str:
    """The flag's value for the new run. A folder that is no part of the old run is written to as by any call."""
    for run in runs if FLAGS[flag].group is Folders else []:
        if (parts := _own_parts(run, value)) is not None:
            return files.join(run, files.NEW_RUN, *parts)
    return value


def _check_old_run(settings: Settings, folders: list[str]) -> None:
    for folder in filter(files.is_folder, folders):
        with locked(folder):
            written = Written(folder)
            is_ours = {LIST, RECORD} & set(files.names_in(folder))
            if checkpoint_steps(folder) and not is_ours:
                raise UserError(
                    f"xltune did not write the checkpoints in {folder}, so it leaves them. Use a new folder."
                )
            for name in written.matching(["model.ckpt-*.index"]):  # one that stayed would pass for the new run's
                written.check(name)
    old = {files.real_path(path) for folder in folders for path in files_of_run(folder)}
    if old and not (settings.model.names_model or settings.automatic.auto):
        raise UserError("--overwrite removes the folder's model, so give --init_checkpoint or --auto.")
    for flag, value in input_paths(settings.given):
        expand = files.expand if "_records" in flag else files.each_table
        for path in map(files.real_path, expand(value, f"--{flag}") if flag.endswith(_DATA_FLAGS) else [value]):
            holds_old = "checkpoint" in flag and any(files.parts_below(path, one) for one in old)
            if holds_old or {path, f"{path}.index"} & old:
                raise UserError(f"--overwrite would remove --{flag}={value}, which this call reads. Use a new folder.")


def _start_afresh(built: list[str], stamp: dict[str, str]) -> None:
    _discard(built)
    files.write_json(files.join(built[-1], _STAMP), stamp)


def _discard(built: list[str]) -> None:
    for folder in filter(files.is_folder, reversed(built)):
        with locked(folder):
            files.remove(files.join(folder, _STAMP))  # first, so that what a kill leaves is not resumed
        clear_run(folder)


def _saved_steps(built: list[str]) -> dict[str, int]:
    """The last step of each thing that is trained: by pretraining, fine-tuning or distillation."""
    places = (place for folder in built for place in folders_of_run(folder))
    return {place: steps[-1] for place in places if (steps := checkpoint_steps(place))}


def _was_stopped(before: dict[str, int], after: dict[str, int], stop_after_steps: int | None) -> bool:
    """Whether --stop_after_steps ended some training before its last step."""
    return any(
        step - before.get(place, 0) == stop_after_steps and (record := read_record(place)) and step < record.steps
        for place, step in after.items()
    )


@contextlib.contextmanager
def _naming_final_paths() -> Iterator[None]:
    """Messages name the places where the files will be, and not the hidden subfolder."""

    def rename(record: logging.LogRecord) -> bool:
        record.msg, record.args = files.final_path(record.getMessage()), ()
        return True

    for handler in log.handlers:  # a filter of the logger itself would miss the loggers below it
        handler.addFilter(rename)
    try:
        yield
    except (UserError, KeyboardInterrupt) as error:
        error.args = tuple(files.final_path(part) if isinstance(part, str) else part for part in error.args)
        raise
    finally:
        for handler in log.handlers:
            handler.removeFilter(rename)
