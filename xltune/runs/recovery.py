"""Makes a folder whole after a kill, before anything reads it."""

import logging
import os
import re

from xltune.processors import files
from xltune.runs.clearing import OWN_FOLDER, folders_of_run, replace_runs
from xltune.runs.ownership import LIST
from xltune.runs.run_record import checkpoint_steps
from xltune.runs.written import finish_swap
from xltune.settings.groups import Folders
from xltune.settings.parsing import FLAGS, Settings

log = logging.getLogger("xltune")
_PART_OF_RUN = re.compile(rf"{OWN_FOLDER.pattern}|portable|saved_model|huggingface|\w*model\.ckpt.*")
_SET_ASIDE = ".replaced"  # where --overwrite of xltune 0.1 kept the old run


def recover_folders(settings: Settings) -> None:
    """Each folder that the call writes to, or opens a model from."""
    models = ("init_checkpoint", "predict_ckpt")
    named = [path for flag, path in settings.given.items() if flag in models or FLAGS[flag].group is Folders]
    for path in files.distinct([*named, *map(os.path.expanduser, settings.iterating.compare or ())]):
        recover(path)


def recover(path: str) -> None:
    """Finishes the swaps that were cut off in a folder, in its subfolders, and in the run that it is a part of."""
    outward = [files.real_path(path)]
    while _PART_OF_RUN.fullmatch(files.name_of(outward[-1])):
        outward.append(files.folder_of(outward[-1]))
    for folder in reversed(outward):
        finish_swap(folder)
        if files.is_folder(files.join(folder, _SET_ASIDE)):
            _bring_back(folder)
    for folder in list(folders_of_run(path))[:-1]:
        finish_swap(folder)


def _bring_back(folder: str) -> None:
    """The run that was set aside returns, unless the one that was to replace it has saved a checkpoint."""
    aside = files.join(folder, _SET_ASIDE)
    was_all_moved = files.exists(files.join(aside, LIST))  # the list was the last to go there
    if _has_checkpoint(aside) and not _has_checkpoint(folder):
        replace_runs([folder], _SET_ASIDE, instead_of=["*"] if was_all_moved else [])
    elif not was_all_moved and not _share_a_file(aside, folder):
        replace_runs([folder], _SET_ASIDE, instead_of=[])
    else:
        log.warning("%s holds the run from before an interrupted --overwrite. Move it to keep it, or delete it.", aside)


def _has_checkpoint(folder: str) -> bool:
    return any(map(checkpoint_steps, folders_of_run(folder)))


def _share_a_file(first: str, second: str) -> bool:
    return any(files.exists(files.join(second, name)) for name in files.files_under(first) if "/." not in f"/{name}")
