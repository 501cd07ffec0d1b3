"""Which folder of a run a student has. The first is `student`, and one of another kind is named for its kind."""

from xltune.processors import files
from xltune.runs.run_record import STUDENT_FOLDER, read_record
from xltune.settings.parsing import Settings

FIRST = "student"


def student_folder(settings: Settings) -> str:
    flags, first = settings.distillation, files.join(settings.output_dir, FIRST)
    named = "-".join(str(part) for part in (first, flags.student, flags.student_layers) if part)
    if read_record(named):
        return named
    taken = record.identity if (record := read_record(first)) else {}
    is_same_kind = (taken.get("--student"), taken.get("--student_layers")) == (flags.student, flags.student_layers)
    return first if is_same_kind or not taken else named


def student_folders(output_dir: str) -> list[str]:
    names = (name for name in sorted(files.names_in(output_dir)) if STUDENT_FOLDER.fullmatch(name))
    return [path for name in names if files.is_folder(path := files.join(output_dir, name))]
