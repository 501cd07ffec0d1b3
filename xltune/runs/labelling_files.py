"""`labelling/` in a run folder: what was gathered for a model from names. `--overwrite` leaves it, to be used again."""

import re
from collections.abc import Mapping
from typing import Any

from xltune.processors import files

LABELLING = "labelling"
FORMAT = 1
GUESSED, GATHERED = "guessed", "gathered"  # a training table with guesses for the whole pool, and one without
_TABLE = re.compile(rf"[/\\]{LABELLING}[/\\]({GUESSED}|{GATHERED})-[0-9a-f]{{12}}\.jsonl$")


def table_path(run: str, kind: str, fingerprint: str) -> str:
    return files.join(run, LABELLING, f"{kind}-{fingerprint[:12]}.jsonl")


def facts_path(table: str) -> str:
    return table.removesuffix("l")


def table_of(flags: Mapping[str, Any]) -> str | None:
    """The training file of a run or a call, if it is such a table."""
    given = flags.get("train_file")
    path = given[0] if isinstance(given, tuple | list) and len(given) == 1 else given
    return path if isinstance(path, str) and _TABLE.search(path) else None


def learns_guesses(flags: Mapping[str, Any]) -> bool:
    return files.name_of(table_of(flags) or "").startswith(GUESSED)


def labelling_facts(flags: Mapping[str, Any]) -> dict[str, Any]:
    """From a run's flags: its "labels_by_source", its "testing_rows" and its "classes". Empty for any other run."""
    return files.read_stamp(facts_path(table)) if (table := table_of(flags)) else {}


def vectors_folder(flags: Mapping[str, Any], output_dir: str) -> str:
    """The texts of a table of guesses were encoded when they were guessed."""
    folder = files.join(files.final_path(output_dir), LABELLING)
    is_own = learns_guesses(flags) and len(files.distinct([folder, files.folder_of(table_of(flags) or "")])) == 1
    return folder if is_own else output_dir
