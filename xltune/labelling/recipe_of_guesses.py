"""From a training table to the flags of the call that trains on it, and whether that call replaces the folder's run."""

import codecs
from collections.abc import Mapping
from typing import Any

from xltune.labelling.answers import FEWEST_TESTING_ROWS
from xltune.labelling.pool import Pool
from xltune.labelling.training_table import TrainingTable
from xltune.processors import UserError, files, marks
from xltune.runs.labelling_files import FORMAT, GATHERED, GUESSED, facts_path, learns_guesses, table_of, table_path
from xltune.runs.ownership import Written
from xltune.runs.plan.stored import Stored
from xltune.runs.student_folders import student_folders
from xltune.settings.groups import LabellingFlags
from xltune.settings.parsing import FLAGS, Settings, build_settings

TUNING = {"learning_rate", "train_steps", "num_train_epochs", "frozen_layers"}
_FOLDS, _FOLDS_OF_MANY_ROWS, _MANY_ROWS = 10, 3, 1500
_NEED_TRUE_LABELS = (
    *("target_accuracy", "target_recall", "unknown_label", "feature_columns"),
    *("folds", "valid_fraction", "calibrate", "ngrams", "do_distill"),
)
_USED_UP = {"suggest", "do_annotate", "port", *(name for name, flag in FLAGS.items() if flag.group is LabellingFlags)}


def needs_guesses(pool: Pool, settings: Settings) -> bool:
    """They pay while labels are few. And the usual `--auto` cannot choose without rows to test on."""
    may_test = sum(not marks.is_marked_to_teach(one.row.cells) for one in pool.table)
    may_test += sum(one.chosen_as == marks.RANDOM and one.tests for one in pool.answers.values())
    can_be_scored = may_test >= FEWEST_TESTING_ROWS or settings.data.dev_file is not None
    return settings.automatic.auto and not (can_be_scored and (pool.is_well_labelled or not pool.open_texts))


def path_of_table(pool: Pool, settings: Settings) -> str:
    """Named after all that goes into it, so that the same command finds it made."""
    answers = [(key.hex(), one.labels, one.chosen_as, one.by) for key, one in pool.answers.items() if one.labels]
    rows = [(one.text_a, one.label, one.weight, one.row.values, one.row.group) for one in pool.table]
    flags = [vars(settings.model), vars(settings.table), settings.automatic.time_budget, pool.seed]
    made_from = [[*pool.classes.items()], sorted(key.hex() for key in pool.digests), sorted(answers), repr(rows), flags]
    kind = GUESSED if needs_guesses(pool, settings) else GATHERED
    return table_path(settings.output_dir, kind, files.fingerprint(*made_from, sorted(TUNING & set(settings.given))))


def keep_table(path: str, table: TrainingTable, settings: Settings, stored: Stored, **more: Any) -> dict[str, Any]:
    """Returns the facts that are kept beside it. Earlier tables go, but for that of the folder's run."""
    lines = codecs.iterencode(table.json_lines(), settings.table.encoding or "utf-8")  # the flag holds for it too
    files.write_pieces(path, lines)
    facts = {"format": FORMAT, "labels_by_source": table.sources, "testing_rows": table.testing_rows}
    files.write_json(facts_path(path), facts | {"rows": len(table.rows), "flags": table.flags} | more)
    learnt = table_of(stored.run.flags) if stored.run else None
    in_use = [files.name_of(name) for table in (path, learnt or path) for name in (table, facts_path(table))]
    written = Written(files.folder_of(path))
    written.remove([name for name in written.intact([f"{GUESSED}-*", f"{GATHERED}-*"]) if name not in in_use])
    return files.read_json(facts_path(path))


def without_labelling(settings: Settings) -> Settings:
    """What is left of a call that does not train."""
    return build_settings({name: value for name, value in settings.given.items() if name not in _USED_UP})


def training_call(
    settings: Settings, stored: Stored, path: str, facts: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any] | None]:
    """Its settings, and the flags that `--auto` is to fill in. None of those if it is to choose as usual."""
    stages, given = settings.stages, dict(without_labelling(settings).given)
    uses_pool = stages.do_distill or stages.do_pretrain or stages.do_label
    for name in ("label_columns", *([] if uses_pool else ["unlabeled_file"])):
        given.pop(name, None)
    given |= facts["flags"] | {"train_file": path, "labels": tuple(facts["flags"]["labels"])}
    given |= {"overwrite": True} if replaces_run(settings, stored, path) else {}
    if "encoder" not in facts:
        return build_settings(given), None
    recipe = facts["encoder"] | {"probe_rows": facts["rows"]}
    if settings.data.dev_file is not None:
        recipe |= {"calibrate": True}
    elif facts["testing_rows"] and (settings.data.valid_fraction or stages.do_distill):
        recipe |= {"calibrate": True, "valid_fraction": 0.1}
    elif facts["testing_rows"]:
        folds = _FOLDS if facts["rows"] < _MANY_ROWS and not TUNING & set(given) else _FOLDS_OF_MANY_ROWS
        recipe |= {"calibrate": True, "valid_fraction": 0.0, "folds": min(folds, facts["testing_rows"] // 3)}
    else:
        given |= {"do_eval": False, "valid_fraction": 0.0}
    return build_settings(given), recipe


def check_can_be_scored(pool: Pool, settings: Settings) -> None:
    """For the flags that need rows to test on."""
    asked = [name for name in _NEED_TRUE_LABELS if settings.given.get(name)]
    has_rows = sum(answer.tests for answer in pool.answers.values()) >= FEWEST_TESTING_ROWS
    if asked and needs_guesses(pool, settings) and not has_rows and settings.data.dev_file is None:
        raise UserError(
            f"--{asked[0]} needs rows whose true label is known. Leave it out for now, and label some with "
            "--do_annotate or --suggest=100, or give a --dev_file."
        )


def replaces_run(settings: Settings, stored: Stored, path: str | None) -> bool:
    """A model of guesses gives way to one with more labels. `path` is the new table's, if that is known yet."""
    earlier = stored.run and table_of(stored.run.flags)
    is_same = earlier and path and files.name_of(earlier) == files.name_of(path)
    if is_same or not stored.has_checkpoints or settings.iterating.overwrite:
        return False
    if reason := reason_to_keep(settings, stored):
        raise UserError(
            f"{settings.model_dir} holds {reason}. To replace it, add --overwrite, which keeps your answers. Or use a "
            "new --output_dir, with the files that you filled in as --train_file."
        )
    return True


def reason_to_keep(settings: Settings, stored: Stored) -> str:
    """Empty if the folder has nothing that took work: no run, or only a model of guesses."""
    if not (stored.run and learns_guesses(stored.run.flags)):
        return "a run that was trained on other labels" if stored.has_checkpoints else ""
    has_results = any(map(files.names_in, (settings.export_dir, settings.result_dir)))
    has_goal = stored.finished and stored.finished.decision.keys() - {"familiarity_sha256"}
    if has_results or student_folders(settings.output_dir) or (has_goal and not settings.decision.has_goal):
        return "a run with an export, a student, a dump or a goal"
    return ""
