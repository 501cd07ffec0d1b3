"""What a call's folders already hold, as far as its plan depends on it."""

from dataclasses import dataclass

from xltune.processors import files
from xltune.runs.run_record import MANIFEST, MODEL, RunRecord, checkpoint_steps, has_lost_its_record, read_record
from xltune.runs.student_folders import student_folder, student_folders
from xltune.settings.parsing import Settings


@dataclass(frozen=True, kw_only=True)
class Stored:
    run: RunRecord | None = None
    finished: RunRecord | None = None  # of the run's finished model
    has_checkpoints: bool = False  # a folder of the original scripts has these, but no record
    has_lost_record: bool = False
    pretraining: RunRecord | None = None
    student: str | None = None  # the folder of one
    student_dir: str = ""  # where the call's kind of student is, or will be
    has_shards: bool = False
    has_dump: bool = False
    dump_is_behind: bool = False  # the run has trained since


def read_stored(settings: Settings) -> Stored:
    if not (settings.folders.output_dir or settings.folders.model_dir):
        return Stored()
    steps, manifest = checkpoint_steps(settings.model_dir), files.read_stamp(files.join(settings.result_dir, MANIFEST))
    newest = files.checksum(files.join(settings.model_dir, f"model.ckpt-{steps[-1]}.index")) if steps else None
    return Stored(
        run=read_record(settings.model_dir),
        finished=read_record(files.join(settings.model_dir, MODEL)),
        has_checkpoints=bool(steps),
        has_lost_record=has_lost_its_record(settings.model_dir),
        pretraining=read_record(settings.pretrained_dir),
        student=next(filter(checkpoint_steps, student_folders(settings.output_dir)), None),
        student_dir=student_folder(settings) if settings.stages.do_distill else "",
        has_shards=bool(files.names_in(settings.labeled_dir)),
        has_dump=bool(manifest),
        dump_is_behind=bool(manifest) and newest not in (None, manifest.get("run_at")),
    )
