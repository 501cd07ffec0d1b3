"""The project as pip installs it, used from a folder whose own files have the names of its packages."""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import GOLDEN, ROOT, read_json

PACKAGES = ("xltune", "processors", "data", "modeling")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder that holds the installed wheel. It is built from a copy, since building leaves files behind."""
    for tool in ("pip", "setuptools"):
        if not importlib.util.find_spec(tool):
            pytest.skip(f"needs {tool}")
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("run_classifier.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", f"--target={target}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True, timeout=300)
    return target


@pytest.fixture
def in_users_folder(installed, tmp_path):
    """Runs a command beside a `data/`, a `modeling.py` and a `processors.py` that must not be imported."""
    shutil.copytree(GOLDEN / "bert/data/mrpc", tmp_path / "data")
    for name in ("data/__init__.py", "modeling.py", "processors.py"):
        (tmp_path / name).write_text(f"raise SystemExit('imported {name}')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(installed)])}

    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300, check=False
        )

    return run


def files_of_packages(folder):
    paths = (path for name in PACKAGES for path in (folder / name).rglob("[!.]*"))
    return {path.relative_to(folder) for path in paths if path.is_file() and "__pycache__" not in path.parts}


def test_the_wheel_holds_every_module_and_template(installed):
    assert files_of_packages(installed) == files_of_packages(ROOT)


@pytest.mark.slow
def test_the_command_runs_beside_a_users_data_and_modeling(installed, in_users_folder, tmp_path):
    done = in_users_folder(
        installed / "bin/xltune",
        f"--init_checkpoint={GOLDEN / 'bert/pretrained'}",
        *("--task_name=mrpc", "--data_dir=data", "--output_dir=out", "--max_seq_length=32", "--train_steps=2"),
        *("--engine=strategy", "--do_train", "--do_eval", "--do_dump"),
    )
    assert done.returncode == 0, done.stderr
    assert read_json(tmp_path / "out/eval_results.json")["global_step"] == 2
    assert "<style" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_import_takes_the_installed_packages(installed, in_users_folder):
    done = in_users_folder(sys.executable, "-c", "import xltune, modeling; print(modeling.__file__)")
    assert done.stdout.strip() == str(installed / "modeling/__init__.py"), done.stderr


def test_a_users_module_imported_earlier_is_named(in_users_folder, tmp_path):
    (tmp_path / "modeling.py").write_text("")
    done = in_users_folder(sys.executable, "-c", "import modeling, xltune")
    assert done.returncode == 1
    assert str(tmp_path / "modeling.py") in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12", "3.13"])
@pytest.mark.parametrize("name", ["requirements.txt", "requirements-tpu.txt"])
def test_each_dependency_has_one_pin_that_satisfies_it(installed, name, python):
    def applying(lines):
        requirements = map(Requirement, filter(None, (line.partition("#")[0].strip() for line in lines)))
        return [r for r in requirements if not r.marker or r.marker.evaluate({"python_version": python, "extra": ""})]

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
