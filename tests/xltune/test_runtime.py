import os
import subprocess
import sys
from pathlib import Path

import pytest

_PROGRAM = """
import gc, os
{before}
from xltune import runtime
runtime.tensorflow()
print(gc.isenabled(), os.environ["TF_ENABLE_ONEDNN_OPTS"])
"""


@pytest.mark.parametrize(("before", "collects"), [("", True), ("gc.disable()", False)])
def test_the_callers_own_settings_outlast_the_import(before, collects):
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM.format(before=before)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.split() == [str(collects), "0"]
