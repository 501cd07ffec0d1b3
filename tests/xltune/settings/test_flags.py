import re
import shlex
import subprocess
import sys

import pytest

import xltune
from tests.support import GOLDEN, ROOT, read_json
from xltune.cli.command_line import read_flags
from xltune.cli.reference import markdown
from xltune.settings.parsing import FLAGS, command, parse_flags


def parsed(*words):
    return parse_flags(read_flags(["xltune", *words]))


@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_a_command_line_takes_every_flag_of_the_originals(family):
    for flag in read_json(GOLDEN / f"flags_{family}.json"):
        value = flag["default"] if flag["default"] not in (None, "") else {"eval_split": "dev"}.get(flag["name"], "7")
        (found,) = parsed(f"--{flag['name']}={value}").values()
        assert str(found) == str(value) or found == value, flag["name"]


@pytest.mark.parametrize(
    ("word", "name", "value"),
    [
        ("--do_valid", "do_eval", True),
        ("--do_test=True", "do_dump", True),
        ("--ckpt_path=a/b", "init_checkpoint", "a/b"),
        ("--n_train_epoch=2", "num_train_epochs", 2),
        ("--dev_batch_size=3", "eval_batch_size", 3),
        ("--test_batch_size=4", "predict_batch_size", 4),
        ("--keep_checkpoint_max=0", "max_save", 0),
        ("--save_summary_steps=5", "save_summary_steps", 5),
        ("--log_step_count_steps=1e3", "log_step_count_steps", 1000),
        ("--nouncased", "do_lower_case", False),
    ],
)
def test_aliases(word, name, value):
    assert parsed(word, "--alsologtostderr") == {name: value}


def test_flagfiles_nest_and_later_flags_win(tmp_path):
    (tmp_path / "base").write_text("# a comment\n--seed=1\n--do_train\n--text_column=the text\n--max_save=2\n")
    (tmp_path / "recipe").write_text(f"--flagfile={tmp_path / 'base'}\n\n--seed=2\n--alsologtostderr\n--nodo_train\n")
    found = parsed("--seed=9", f"--flagfile={tmp_path / 'recipe'}", "--keep_checkpoint_max", "3")
    assert found == {"seed": 2, "do_train": False, "text_column": "the text", "max_save": 3}


def test_training_files_add_up_but_override_a_flagfile(tmp_path):
    (tmp_path / "recipe").write_text("--train_file=a\n--train_file=b\n")
    recipe = f"--flagfile={tmp_path / 'recipe'}"
    assert parsed(recipe) == parsed("--train_file=a", "-train_file", "b") == {"train_file": ("a", "b")}
    assert parsed(recipe, "--train_file=c") == {"train_file": "c"}
    assert parsed(*shlex.split(command(parsed(recipe)))[1:]) == parsed(recipe)


@pytest.mark.parametrize("name", ["dev_file", "predict_file", "data_dir", "label_records"])
def test_data_that_is_named_twice_is_refused_unless_a_flagfile_is_overridden(tmp_path, name):
    with pytest.raises(xltune.UserError, match=rf"--{name} is given more than once \('a', 'b'\)"):
        parsed(f"--{name}=a", "--seed=1", f"-{name}", "b")
    (tmp_path / "recipe").write_text(f"--{name}=a\n")
    assert parsed(f"--flagfile={tmp_path / 'recipe'}", f"--{name}=b") == {name: "b"}


def test_the_command_that_repeats_a_run_gives_its_flags():
    flags = parse_flags({"labels": ["a b", "it's"], "header": False, "quotechar": "", "separator": "\t", "clip": 0.5})
    assert parsed(*shlex.split(command(flags))[1:]) == flags


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--learning_rat=1", "learning_rate"),
        ("--train_steps=1.5", "--train_steps=1.5 is not allowed. It must be a whole number"),
        ("--learning_rate=nan", "must be a number"),
        ("--dropout=1", "at least 0 and below 1"),
        ("--student=gru", "one of bilstm, cnn"),
        ("--do_train false", "'false' is not a flag"),
        ("--train_steps=1 --num_train_epochs=1", "cannot be used together"),
        ("--seq_bucket_lengths=64,32", "must rise"),
        ("--flagfile=missing", "missing"),
        ("--output_dir=out", "nothing to do"),
        ("--do_train", "--output_dir is missing"),
    ],
)
def test_a_mistake_is_named(words, message):
    with pytest.raises(xltune.UserError, match=message):
        xltune.run(**read_flags(["xltune", *words.split()]))


def test_mistakes_from_python():
    with pytest.raises(xltune.UserError, match=r"Did you mean --do_train\?"):
        xltune.run(do_trian=True)
    with pytest.raises(xltune.UserError, match="are one flag"):
        xltune.run(max_save=1, keep_checkpoint_max=2)


@pytest.mark.parametrize(("word", "status"), [("--help", 0), ("--sed=1", 1), ("--seed=-1", 1)])
def test_help_and_flag_errors_do_not_import_tensorflow(word, status):
    arguments = [sys.executable, "-X", "importtime", str(ROOT / "run_classifier.py"), word]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode == status
    assert "xltune.api" in done.stderr and "tensorflow" not in done.stderr and "Traceback" not in done.stderr


def test_help_is_short_and_says_how_to_see_every_flag(capsys):
    def shown(word):
        with pytest.raises(SystemExit):
            read_flags(["xltune", word])
        return capsys.readouterr().out

    short = shown("--help")
    assert len(short.splitlines()) < 24 and max(map(len, short.splitlines())) < 80
    assert (
        {"train_file", "unlabeled_file", "labels", "helpfull"}
        <= set(re.findall(r"--(\w+)", short))
        <= {*FLAGS, "helpfull"}
    )
    assert {f"--{name}" for name in FLAGS} <= set(shown("--helpfull").replace(",", " ").split())


def test_the_flag_reference_is_current():
    assert (ROOT / "flags.md").read_text(encoding="utf-8") == markdown(), "run: make flags"
