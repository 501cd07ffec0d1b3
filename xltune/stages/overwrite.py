"""`--overwrite`. The old run goes only once the new one's data and model have been found to be sound."""

import collections
import logging

from processors import UserError, files
from xltune import console
from xltune.inputs.texts import Texts
from xltune.model.opening import open_origin
from xltune.plan.data import plan_data
from xltune.plan.task import check_trainable
from xltune.settings.groups import Folders
from xltune.settings.parsing import FLAGS, Settings
from xltune.storage.clearing import clear_run, files_of_run

log = logging.getLogger("xltune")


def overwrite(settings: Settings) -> None:
    folders = files.distinct([settings.output_dir, settings.model_dir])
    old = {files.real_path(path) for folder in folders for path in files_of_run(folder)}
    if not old:
        return
    _check_inputs_stay(settings, old)
    with console.quiet():
        if settings.model.names_model:
            open_origin(settings.model.init_checkpoint, settings.model)
        elif not settings.automatic.auto:
            raise UserError("--overwrite removes the folder's model, so give --init_checkpoint or --auto.")
        texts = Texts(plan_data(settings, None))
        for split in ("train", "dev", "test"):
            if split in texts.source_of(split).tables or (
                split == "train" and settings.data.task_name and not texts.records(split)
            ):
                collections.deque(texts.stream(split)(), 0)
        if task := texts.task:
            check_trainable(task)
    for folder in folders:
        clear_run(folder, keep_folder=True)
    log.info("Removed the %d files of the earlier run in %s (--overwrite).", len(old), settings.model_dir)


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
