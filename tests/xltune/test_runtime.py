"""Who may change the process: the command does, and a program that calls xltune keeps its own settings."""

import os
import subprocess
import sys

import pytest

from tests.support import GOLDEN, ROOT

pytestmark = pytest.mark.slow

_PROGRAM = """
import ctypes, gc, os, sys, xltune
calls = []
class Spy(ctypes.CDLL):
    def __getattr__(self, name):
        calls.append(name)
        return super().__getattr__(name)
ctypes.CDLL = Spy
{call}
print("mallopt" in calls, gc.get_freeze_count() > frozen, gc.isenabled(), os.environ["TF_ENABLE_ONEDNN_OPTS"])
"""


def effects(call):
    program = "import gc; frozen = gc.get_freeze_count()" + _PROGRAM.format(call=call)
    environment = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
    environment["TF_ENABLE_ONEDNN_OPTS"] = "0"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, capture_output=True, check=True)
    return done.stdout.decode().split()


def test_loading_a_model_leaves_the_process_alone():
    run = GOLDEN.parent / "stored/format_1/run"
    assert effects(f"xltune.load({str(run)!r})") == ["False", "False", "True", "0"]


def test_the_command_tunes_its_process_and_keeps_the_users_variables():
    assert effects("from xltune.cli import tuning; tuning.start_tensorflow()") == ["True", "True", "True", "0"]


def test_onnx_runtime_is_told_not_to_report_before_it_is_imported():
    program = "import os, sys, xltune; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split() == [
        "1",
        "False",
    ]
