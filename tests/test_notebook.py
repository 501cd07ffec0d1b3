"""The notebook's install cells, in a made-up runtime whose pip only records its arguments and changes versions."""

import importlib.metadata
import importlib.util
import re
import shlex
import shutil
import types

import pytest

from tests.support import ROOT, read_json

RUNTIME = {"numpy": "2.0.2", "protobuf": "5.29.6", "tensorflow": "2.19.0", "never_imported": "1.0"}


def install(monkeypatch, device, upgrades):
    """Runs the cells up to the next section, and returns pip's arguments."""
    versions, arguments = dict(RUNTIME), []

    def pip(line):
        arguments.extend(shlex.split(line))
        versions.update(upgrades)

    def distributions():
        return [types.SimpleNamespace(name=name, version=version) for name, version in versions.items()]

    with monkeypatch.context() as patch:
        patch.setattr(importlib.metadata, "distributions", distributions)
        patch.setattr(importlib.metadata, "packages_distributions", lambda: {name: [name] for name in versions})
        patch.setattr(importlib.util, "find_spec", lambda name: device == "TPU")
        patch.setattr(shutil, "which", lambda name: device == "GPU")
        names = {"pip": pip}
        for cell in read_json(ROOT / "notebooks/xltune.ipynb")["cells"]:
            source = "".join(cell["source"]).replace("/content/xltune", "git+file:///xltune")
            if source.startswith("## Data"):
                return arguments
            if cell["cell_type"] == "code":
                exec(re.sub(r"%pip (.*)", r"pip(f'\1')", source), names)


@pytest.mark.parametrize(
    ("device", "extras", "kept"),
    [
        ("CPU", "demo", ["numpy==2.0.2", "protobuf==5.29.6", "tensorflow==2.19.0"]),
        ("GPU", "demo,gpu", ["numpy==2.0.2", "protobuf==5.29.6", "tensorflow==2.19.0"]),
        ("TPU", "demo,tpu", ["protobuf==5.29.6"]),
    ],
)
def test_pip_keeps_the_runtimes_versions_and_is_not_quiet(device, extras, kept, monkeypatch):
    """Colab offers its restart button only if it reads "Successfully installed" in pip's output."""
    arguments = install(monkeypatch, device, {"never_imported": "2.0", "xltune": "1.0"})
    assert arguments == ["install", f"xltune[{extras}] @ git+file:///xltune", *kept]


def test_it_stops_if_pip_replaced_an_imported_package(monkeypatch):
    importlib.import_module("numpy")
    with pytest.raises(RuntimeError, match=r"pip replaced numpy\. Restart"):
        install(monkeypatch, "TPU", {"numpy": "2.5.5"})
