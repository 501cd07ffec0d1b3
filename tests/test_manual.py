"""Every command and program in the README and the tutorial, in order, with a tiny encoder in place of the hub's."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import xltune
from tests.support import GOLDEN, ROOT, read_json
from tests.support.browser import needs_browser, shown, words
from tests.support.serving import serving
from xltune.auto import encoders, recipe
from xltune.cli.command_line import read_flags

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
INSTALLS = ("pip install .", "pip install -r second/export/portable/requirements.txt")  # .ci/run makes both


def run_page(page, folder, monkeypatch):
    """Returns what the commands that went through a shell printed."""
    tiny = encoders.Candidate(str(GOLDEN / "bert/pretrained"), 1)
    monkeypatch.setattr(encoders, "first_english", lambda *_: tiny)
    monkeypatch.setattr(encoders, "rivals_of", lambda *_: [])
    monkeypatch.setattr(recipe, "_MOST_EPOCHS", 0.2)
    monkeypatch.setattr(recipe, "_FOLDED", [(2, 1, 0)])
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(folder)
    shutil.copytree(ROOT / "docs/examples", folder / "docs/examples")
    printed, address, names = "", "", {}
    with contextlib.ExitStack() as servers:
        for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            if language == "python":
                exec(block, names)
                continue
            for line in block.replace("\\\n", "").splitlines():
                command = shlex.split(line, comments=True)
                if " ".join(command) in INSTALLS:
                    continue
                if command[0] == "xltune" or command[1] == "run_classifier.py":
                    flags = read_flags(command[command[0] == "python" :])
                    xltune.run(**flags | ({"target_accuracy": 0.7} if "target_accuracy" in flags else {}))  # it is tiny
                elif command[1].endswith("serve.py"):
                    address = servers.enter_context(serving(Path(command[1]).parent))
                else:
                    line = line.replace("http://127.0.0.1:8000", address)
                    printed += subprocess.check_output(line, shell=True, text=True, timeout=120)
    return printed


@pytest.mark.slow
def test_the_readme(tmp_path, monkeypatch):
    shutil.copytree(GOLDEN / "bert/data/mrpc", tmp_path / "glue/MRPC")
    shutil.copytree(GOLDEN / "bert/pretrained", tmp_path / "uncased_L-12_H-768_A-12")
    run_page(ROOT / "README.md", tmp_path, monkeypatch)
    assert list(pd.read_csv("out/predictions.csv")) == [
        "id",
        "text",
        "prediction",
        "confidence",
        "familiarity",
        "needs_review",
    ]
    assert read_json("out/export/portable/model.json")["labels"] == ["account", "billing", "delivery", "product"]
    assert "eval_accuracy" in read_json("mrpc/eval_results.json")


@needs_browser
@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    printed = run_page(ROOT / "docs/tutorial.md", tmp_path, monkeypatch)
    assert re.search(r'\{"prediction":("\w+"|null),"confidence":0\.\d+,"familiarity":0\.\d+,"needs_review":', printed)
    assert "text,prediction,confidence" in printed
    predictions = pd.read_csv("second/predictions.csv", dtype=str)
    assert list(predictions.id) == ["0901", "0902", "0903", "0904", "0905"]
    assert list(predictions.prediction.isna()) == list(predictions.needs_review == "true")
    assert "returns" in xltune.load("second/export/portable").labels
    report, worst = (
        words(shown((tmp_path / "first/report.html").as_uri(), tmp_path / "browser")),
        "first/suspect_labels.csv",
    )
    assert pd.read_csv(worst).text[0] in report and "--target_accuracy" in report


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
