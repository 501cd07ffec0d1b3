"""Flags and stored runs to a plan. No file is read, and no model opened."""

import dataclasses
import operator
import subprocess
import sys

import pytest

from tests.support import ROOT
from xltune.processors import Task, UserError
from xltune.runs.plan.call_plan import make_plan
from xltune.runs.plan.model_source import Description
from xltune.runs.plan.stored import Stored
from xltune.runs.run_record import RunRecord
from xltune.settings.parsing import build_settings, parse_flags

TICKETS = Task("custom", "classification", ("bug", "idea"), "eval_accuracy", False)
SPAM = Task("custom", "classification", ("ham", "spam"), "eval_accuracy", False)
FLAGS = {"train_file": "/a.csv", "init_checkpoint": "hub/a", "seed": 7, "learning_rate": 0.5, "train_steps": 9}
RUN = RunRecord(model={"task": dataclasses.asdict(TICKETS), "head": {"outputs": 2}}, flags=FLAGS, columns={"text": "t"})
PRETRAINING = RunRecord(model={}, flags={"unlabeled_file": "/u.txt", "seed": 3, "seq_bucket_lengths": [8, 16]})
CHECKPOINT = Description(defaults={"learning_rate": 0.1, "num_train_epochs": 3.0, "weight_decay": 0.01}, task=SPAM)

EMPTY = Stored()
TRAINED = Stored(run=RUN, has_checkpoints=True)
BEST_RUN = dataclasses.replace(RUN, select_checkpoint="best", flags=FLAGS | {"predict_threshold": 2})
SELECTS_BEST = Stored(run=BEST_RUN, has_checkpoints=True)
ORIGINALS = Stored(has_checkpoints=True)
PRETRAINED = Stored(pretraining=PRETRAINING)
DUMPED = dataclasses.replace(TRAINED, has_dump=True)
TRAINED_SINCE = dataclasses.replace(DUMPED, dump_is_behind=True)
ONLY_DUMP = Stored(has_dump=True)
NEW = "do_train train_file=/b.csv init_checkpoint=hub/b"


def plan_of(words, stored):
    flags = {name: value or True for name, _, value in (word.partition("=") for word in words.split())}
    return make_plan(build_settings(parse_flags({"output_dir": "out"} | flags)), stored, lambda _: CHECKPOINT)


@pytest.mark.parametrize(
    ("words", "stored", "expected"),
    [
        # The model
        (NEW, EMPTY, {"source.path": "hub/b", "source.selection": None, "task": None}),
        (NEW, TRAINED, {"source.path": "hub/b", "stored_head": None, "task": None}),
        ("do_train train_file=/b.csv", TRAINED, {"source.path": "out", "source.is_own_run": True}),
        ("do_train train_file=/b.csv bert_config_file=c", PRETRAINED, {"source.path": None}),
        ("do_train train_file=/b.csv", PRETRAINED, {"source.path": "out/pretrained", "fine_tuning.seed": 3}),
        ("do_eval", TRAINED, {"source.path": "out", "task": TICKETS, "stored_head": {"outputs": 2}}),
        ("do_eval init_checkpoint=hub/b", TRAINED, {"source.path": "out"}),
        ("do_eval bert_config_file=c", ORIGINALS, {"source.path": "out", "source.is_own_run": False}),
        ("do_predict init_checkpoint=hub/b", EMPTY, {"source.path": "hub/b", "task": SPAM}),
        ("do_predict predict_ckpt=x/model.ckpt-1", EMPTY, {"source.path": "x/model.ckpt-1"}),
        ("do_export", TRAINED, {"head": "optional"}),
        ("do_export do_pretrain unlabeled_file=u init_checkpoint=hub/b", EMPTY, {"head": "unused"}),
        ("do_export do_distill", ONLY_DUMP, {"source": None}),
        # A flag, then the stored run, then the family's default
        (NEW, TRAINED, {"fine_tuning.learning_rate": 0.1, "fine_tuning.seed": 0}),
        ("do_train", TRAINED, {"fine_tuning.learning_rate": 0.5, "fine_tuning.weight_decay": 0.01}),
        ("do_train", TRAINED, {"fine_tuning.train_steps": 9, "fine_tuning.num_train_epochs": None}),
        ("do_train num_train_epochs=2", TRAINED, {"fine_tuning.train_steps": None, "fine_tuning.seed": 7}),
        ("do_train train_steps=20", TRAINED, {"run_flags": FLAGS | {"train_steps": 20}}),
        ("do_eval dev_file=/d.csv", TRAINED, {"run_flags": FLAGS}),
        ("do_pretrain pretrain_steps=5", PRETRAINED, {"pretraining.train_steps": 5, "pretraining.seed": 3}),
        ("do_pretrain", PRETRAINED, {"settings.hardware.seq_bucket_lengths": (8, 16)}),
        ("do_pretrain do_eval", PRETRAINED, {"settings.stages.do_eval": False}),
        (NEW, SELECTS_BEST, {"settings.control.selects_best": True, "settings.prediction.predict_threshold": 2}),
        (NEW, SELECTS_BEST, {"selection.how": None}),  # so a checkpoint that was chosen later still holds
        (f"{NEW} select_checkpoint=last", SELECTS_BEST, {"settings.control.selects_best": False}),
        # What becomes the folder's model
        ("target_accuracy=0.9", TRAINED, {"decides": True}),
        ("do_train target_accuracy=0.9", TRAINED, {"decides": False}),
        ("do_eval min_confidence=0.9", TRAINED, {"decides": False}),
        # The data
        (NEW, EMPTY, {"data.own.valid_fraction": 0.1, "data.stored": None}),
        (f"{NEW} dev_file=/d.csv", EMPTY, {"data.own.valid_fraction": 0.0}),
        ("do_distill do_dump seed=1", TRAINED, {"data.stored.seed": 7, "settings.training.seed": 1}),
        ("do_eval encoding=cp1252", TRAINED, {"data.stored.table.encoding": "cp1252", "data.columns": {"text": "t"}}),
        ("do_eval dev_file=/d.csv encoding=cp1252", TRAINED, {"data.stored.table.encoding": None}),
        # The dump that a student reads
        ("do_distill", TRAINED, {"dump.always": True}),
        ("do_distill", DUMPED, {"dump.may_dump": False, "source": None}),
        ("do_distill", TRAINED_SINCE, {"dump.always": True}),
        ("do_distill result_dir=elsewhere", TRAINED_SINCE, {"dump.may_dump": False}),
        ("do_distill dev_file=/d.csv", DUMPED, {"dump.always": False, "dump.if_data_changed": True}),
        ("do_distill do_label", DUMPED, {"dump.always": False, "dump.if_teacher_changed": True}),
        ("do_distill do_train", DUMPED, {"dump.always": True}),
    ],
)
def test_rules(words, stored, expected):
    plan = plan_of(words, stored)
    found = {name: operator.attrgetter(name)(plan) for name in expected}
    if "run_flags" in found:
        found["run_flags"] = {name: value for name, value in found["run_flags"].items() if name != "output_dir"}
    assert found == expected


@pytest.mark.parametrize(
    ("words", "from_the_run"),
    [
        ("do_eval", ["train", "dev", "test"]),
        ("do_eval dev_file=/d.csv", ["train", "test"]),
        ("do_predict predict_file=/p.csv", ["train", "dev"]),
        ("do_eval dev_records=/d.rec", ["train", "test"]),
        ("do_eval train_file=/b.csv", []),
        ("do_eval data_dir=/glue", []),
    ],
)
def test_a_split_that_the_call_does_not_name_is_the_runs(words, from_the_run):
    data = plan_of(words, TRAINED).data
    assert [split for split in ("train", "dev", "test") if data.source_of(split).is_stored] == from_the_run


@pytest.mark.parametrize(
    ("words", "stored", "warning"),
    [
        ("do_eval init_checkpoint=hub/b", TRAINED, "--init_checkpoint=hub/b is not used"),
        ("do_pretrain learning_rate=1", PRETRAINED, "which has --pretrain_learning_rate"),
        ("do_distill unlabeled_file=u", DUMPED, "Add --do_label"),
        ("do_distill dev_file=d", ONLY_DUMP, "--dev_file: no effect on the student"),
    ],
)
def test_a_flag_without_effect_is_named(words, stored, warning):
    (found,) = plan_of(words, stored).warnings
    assert warning in found
    assert not plan_of(words.split()[0], stored).warnings


@pytest.mark.parametrize(
    ("words", "stored", "message"),
    [
        ("do_eval", EMPTY, "There is no model: out holds no checkpoint"),
        ("do_eval", Stored(student="out/student"), "--output_dir=out/student"),
        ("do_eval task_name=imdb", TRAINED, r"trained on custom \(bug, idea\), not on imdb"),
        ("do_eval task_name=imbd", TRAINED, "Did you mean imdb"),
        (NEW, ORIGINALS, "has checkpoints but no run.json"),
        ("do_pretrain", TRAINED, "fine-tuned without pretraining"),
        ("do_label label_records=r unlabeled_file=u", TRAINED, "only one of"),
        (f"{NEW} output_dir=a[1]", EMPTY, "for a pattern"),
    ],
)
def test_refusals(words, stored, message):
    with pytest.raises(UserError, match=message):
        plan_of(words, stored)


def test_planning_does_not_import_tensorflow():
    code = "import sys, xltune.runs.plan.call_plan; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


def test_a_run_is_not_scored_on_another_division_than_it_learnt_from():
    timed = dataclasses.replace(RUN, flags=FLAGS | {"time_column": "day", "folds": 1})
    timed = Stored(run=timed, has_checkpoints=True)
    assert plan_of("do_eval time_column=day", timed).data.stored.table.time_column == "day"
    with pytest.raises(UserError, match="trained without --group_column=site"):
        plan_of("do_eval group_column=site", timed)
    with pytest.raises(UserError, match="has --time_column=day"):
        plan_of(NEW, timed)


def test_groups_hold_in_the_folder_of_a_run_that_knew_no_families():
    assert plan_of(NEW, TRAINED).data.splits_by_text
    assert not plan_of(f"{NEW} group_column=site", TRAINED).data.splits_by_text
