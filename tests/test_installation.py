"""The project as pip installs it, and as it runs from a checkout, beside a user's own modules and TensorFlow."""

import collections
import importlib.metadata
import json
import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import GOLDEN, ROOT, command, read_json

FOLDERS = {"xltune": "xltune", "data": "xltune/data", "modeling": "xltune/modeling", "processors": "xltune/processors"}
OFFLINE = ("--no-index", "--no-deps", "--no-compile")


def python(*arguments, folder, path=()):
    """Runs Python with our dependencies and the folders of `path`, but without any xltune that is installed here."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, path), *site.getsitepackages()])}
    command = [sys.executable, "-S", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pip(*arguments):
    return subprocess.check_output([sys.executable, "-m", "pip", *arguments], text=True, timeout=300)


def copy_of_checkout(folder):
    """Building leaves files behind."""
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("run_classifier.py", "pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def files_in(folder):
    paths = (path for path in folder.rglob("[!.]*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in paths}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder that holds the wheel, which is built from the sdist."""
    source, target = copy_of_checkout(tmp_path_factory.mktemp("source")), tmp_path_factory.mktemp("installed")
    python("-c", "from setuptools import build_meta; build_meta.build_sdist('dist')", folder=source)
    pip("install", *OFFLINE, "--no-build-isolation", f"--target={target}", *source.glob("dist/*"))
    return target


@pytest.fixture
def users_folder(tmp_path):
    folder = tmp_path / "user"
    (folder / "modeling").mkdir(parents=True)
    for name in ("data.py", "modeling/__init__.py", "processors.py"):
        (folder / name).write_text("OWNER = 'the user'")
    return folder


def test_the_wheel_takes_only_its_own_names(installed):
    names = {path.name for path in installed.iterdir() if path.suffix != ".dist-info"}
    assert names == {"xltune", "run_classifier.py", "bin"}


def test_the_wheel_holds_every_module_and_template(installed):
    expected = {Path(place, path) for name, place in FOLDERS.items() for path in files_in(ROOT / name)}
    assert {"xltune" / path for path in files_in(installed / "xltune")} == expected


def test_what_an_earlier_build_left_stays_out_of_the_wheel(tmp_path):
    (copy_of_checkout(tmp_path) / "build/lib/data").mkdir(parents=True)
    (tmp_path / "build/lib/data/__init__.py").touch()
    python("-c", "from setuptools import build_meta; build_meta.build_wheel('dist')", folder=tmp_path)
    with zipfile.ZipFile(*tmp_path.glob("dist/*")) as wheel:
        assert {"xltune/data/__init__.py", "data/__init__.py"} & set(wheel.namelist()) == {"xltune/data/__init__.py"}


def test_no_two_modules_share_a_name():
    names = collections.Counter(path.name for folder in FOLDERS for path in (ROOT / folder).rglob("*.py"))
    assert [name for name, count in names.items() if count > 1] == ["__init__.py"]


@pytest.mark.parametrize("imports", ["data, modeling, processors, xltune", "xltune, data, modeling, processors"])
def test_a_users_modules_and_ours_are_both_found(installed, users_folder, imports):
    program = f"import {imports}; print(data.OWNER, modeling.OWNER, processors.OWNER, xltune.processors.__file__)"
    printed = python("-c", program, folder=users_folder, path=[installed])
    assert printed.strip() == "the user " * 3 + str(installed / "xltune/processors/__init__.py")


@pytest.mark.slow
def test_the_command_runs_beside_a_users_data_and_modeling(installed, users_folder):
    python(
        installed / "bin/xltune",
        *(f"--init_checkpoint={GOLDEN / 'bert/pretrained'}", f"--data_dir={GOLDEN / 'bert/data/mrpc'}"),
        *("--task_name=mrpc", "--output_dir=out", "--max_seq_length=32", "--train_steps=2"),
        *("--engine=strategy", "--do_train", "--do_eval", "--do_dump"),
        folder=users_folder,
        path=[users_folder, installed],
    )
    assert read_json(users_folder / "out/eval_results.json")["global_step"] == 2
    assert "<style" in (users_folder / "out/report.html").read_text(encoding="utf-8")


def test_the_script_runs_in_a_checkout_with_nothing_installed():
    printed = python("run_classifier.py", "--train_file=docs/examples/tickets.csv", "--do_inspect", folder=ROOT)
    assert "billing" in printed


def test_an_editable_install_leads_to_the_checkout_and_takes_no_common_name(users_folder, tmp_path):
    source, target = copy_of_checkout(tmp_path / "source"), tmp_path / "installed"
    pip("install", *OFFLINE, "--no-build-isolation", f"--target={target}", "--editable", source)
    shutil.rmtree(users_folder / "modeling")
    program = (
        f"import site; site.addsitedir({str(target)!r}); import data, xltune; from importlib.util import find_spec;"
        "print(data.OWNER, find_spec('modeling'), find_spec('xltune.modeling').origin)"
    )
    found = python("-c", program, folder=users_folder, path=[target])  # or our own finder of that name is imported
    assert found.strip() == f"the user None {source / 'modeling/__init__.py'}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("present", "expected"),
    [([], "tensorflow"), (["tensorflow_cpu"], "tensorflow-cpu"), (["tensorflow", "tensorflow_intel"], "tensorflow")],
)
def test_pip_asks_for_the_tensorflow_that_the_environment_has(present, expected, tmp_path):
    """With pip's usual build isolation, for which our own setuptools is packed into a wheel again."""
    setuptools = importlib.metadata.distribution("setuptools")
    with zipfile.ZipFile(tmp_path / f"setuptools-{setuptools.version}-py3-none-any.whl", "w") as wheel:
        for path in (path for path in setuptools.files if path.suffix != ".pyc"):
            wheel.write(path.locate(), path)
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    for name in present:
        (record := packages / f"{name}-2.20.0.dist-info").mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.20.0\n")
        (record / "RECORD").write_text("tensorflow/__init__.py,,\n")

    options = (*OFFLINE, f"--find-links={tmp_path}", "--dry-run", "--quiet", "--report=-")
    report = json.loads(
        pip(f"--python={tmp_path / 'venv'}", "install", *options, copy_of_checkout(tmp_path / "source"))
    )
    names = {canonicalize_name(Requirement(line).name) for line in report["install"][0]["metadata"]["requires_dist"]}
    assert {name for name in names if name.startswith("tensorflow")} == {expected}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ModuleNotFoundError('No module named tensorflow')", "No module named tensorflow"),
        ("import os; os.write(2, b'noise'); (1)._tf_api_names", "no attribute '_tf_api_names'"),
        ("try: raise OSError('undefined symbol')\nexcept OSError: raise ImportError('Traceback: ...')", "undefined"),
        ("", "no attribute 'config'"),  # what uninstalling one of two TensorFlow packages leaves
    ],
)
def test_a_broken_tensorflow_is_one_message_with_the_remedy(source, cause, tmp_path):
    (tmp_path / "tensorflow.py").write_text(source)
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    done = subprocess.run(
        command(train_file=ROOT / "docs/examples/tickets.csv", output_dir=tmp_path / "out"),
        env=environment | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1 and cause in message and "pip uninstall tensorflow" in message


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13"])
@pytest.mark.parametrize("name", ["requirements.txt", "requirements-tpu.txt"])
def test_each_dependency_has_one_pin_that_satisfies_it(installed, name, version):
    def applying(lines):
        requirements = map(Requirement, filter(None, (line.partition("#")[0].strip() for line in lines)))
        return [r for r in requirements if not r.marker or r.marker.evaluate({"python_version": version, "extra": ""})]

    pins = applying((ROOT / name).read_text().replace("tensorflow-tpu==", "tensorflow==").splitlines())
    (distribution,) = importlib.metadata.distributions(path=[str(installed)])
    for dependency in applying(distribution.requires):
        found = [
            s
            for pin in pins
            if canonicalize_name(pin.name) == canonicalize_name(dependency.name)
            for s in pin.specifier
        ]
        assert [s.operator for s in found] == ["=="], dependency
        assert found[0].version in dependency.specifier, dependency
