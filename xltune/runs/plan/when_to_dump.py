"""When a call dumps. Distillation reads the dump, so it renews one that is missing or out of date."""

from dataclasses import dataclass

from xltune.runs.plan.stored import Stored
from xltune.runs.run_record import TOKENISING
from xltune.settings.parsing import Settings

DUMP_FLAGS = ("predict_ckpt", "train_file", "train_records", "dev_file", "dev_records", "valid_fraction", "data_dir")

_TEACHER_FLAGS = ("predict_ckpt", "select_checkpoint", "predict_threshold", *TOKENISING)


@dataclass(frozen=True, kw_only=True)
class DumpPlan:
    always: bool = False
    if_data_changed: bool = False
    if_teacher_changed: bool = False

    @property
    def may_dump(self) -> bool:
        return self.always or self.if_data_changed or self.if_teacher_changed


def plan_dump(settings: Settings, stored: Stored) -> DumpPlan:
    stages = settings.stages
    if stages.do_dump or not stages.do_distill:
        return DumpPlan(always=stages.do_dump)
    if stages.do_train or not stored.has_dump:
        return DumpPlan(always=stages.do_train or stored.has_checkpoints or settings.model.names_model)
    is_teachers_own = may_dump_again(settings, stored)
    names_data = is_teachers_own and any(name in settings.given for name in DUMP_FLAGS)
    is_more_than_checkpoint = (stored.run and (stored.run.choice or stored.run.calibration)) or (
        stored.finished and (stored.finished.decision or stored.finished.chosen_on)
    )
    names_teacher = is_more_than_checkpoint or any(name in settings.given for name in _TEACHER_FLAGS)
    # The shards, the scores, the export and the dump of one call come from one teacher.
    if stages.do_label or (is_teachers_own and (names_teacher or stages.do_eval or stages.do_export)):
        return DumpPlan(if_data_changed=names_data, if_teacher_changed=True)
    return DumpPlan(always=stored.dump_is_behind and not settings.folders.result_dir, if_data_changed=names_data)


def may_dump_again(settings: Settings, stored: Stored) -> bool:
    """Whether there is a teacher, and the result folder is its own."""
    return bool(stored.has_checkpoints or settings.prediction.predict_ckpt) and not settings.folders.result_dir
