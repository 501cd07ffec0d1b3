"""`--overwrite`. The old run goes for good only once the new one has a checkpoint."""

import contextlib
import logging
from collections.abc import Iterator

from xltune.processors import UserError, files
from xltune.runs.clearing import files_of_run, replacing_run
from xltune.runs.run_record import RECORD, checkpoint_steps
from xltune.runs.written import LIST
from xltune.settings.groups import Folders
from xltune.settings.parsing import FLAGS, Settings

log = logging.getLogger("xltune")


@contextlib.contextmanager
def overwriting(settings: Settings) -> Iterator[None]:
    folders = files.distinct([settings.output_dir, settings.model_dir])
    old = {files.real_path(path) for folder in folders for path in files_of_run(folder)}
    if not old:
        yield
        return
    _check_inputs_stay(settings, old)
    for folder in folders:
        if checkpoint_steps(folder) and not {LIST, RECORD} & set(files.names_in(folder)):
            raise UserError(f"xltune did not write the checkpoints in {folder}, so it leaves them. Use a new folder.")
    if not (settings.model.names_model or settings.automatic.auto):
        raise UserError("--overwrite removes the folder's model, so give --init_checkpoint or --auto.")
    with contextlib.ExitStack() as stack:
        for folder in reversed(folders):  # so that the old checkpoints are the last to come back
            stack.enter_context(replacing_run(folder, settings.model_dir))
        log.info("This run replaces the earlier one in %s (--overwrite).", settings.model_dir)
        yield


def _check_inputs_stay(settings: Settings, old: set[str]) -> None:
    for flag, value in settings.given.items():
        if isinstance(value, str) and FLAGS[flag].path and FLAGS[flag].group is not Folders:
            for path in map(files.real_path, files.expand(value, f"--{flag}") if "_records" in flag else [value]):
                if {path, f"{path}.index"} & old or any(
                    files.parts_below(path, one) for one in old if "checkpoint" in flag
                ):
                    raise UserError(
                        f"--overwrite would remove --{flag}={value}, which this call reads. Use a new folder."
                    )
