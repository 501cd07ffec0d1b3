import json
import shutil
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub.constants
import pytest

from modeling.checkpoints import locate
from processors import UserError


class NotFoundError(Exception):
    response = SimpleNamespace(status_code=404)


@pytest.fixture
def served(huggingface_folder):
    return huggingface_folder("bert")


@pytest.fixture
def requests(served, tmp_path, monkeypatch):
    """Serves one folder as `owner/tiny` into an empty cache, and lists the files asked for."""
    repository = tmp_path / "cache/models--owner--tiny"
    asked = []

    def download(name, file, revision):
        asked.append(file)
        if name != "owner/tiny":
            raise OSError("no such model")
        if not (served / file).exists():
            raise NotFoundError(file)
        for folder in ("refs", "snapshots/abc"):
            (repository / folder).mkdir(parents=True, exist_ok=True)
        (repository / "refs/main").write_text("abc")
        return str(shutil.copy(served / file, repository / "snapshots/abc"))

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


def test_needed_files_are_fetched_once(requests):
    assert locate("owner/tiny").config == locate("owner/tiny").config
    assert requests == [
        "config.json",
        "tokenizer_config.json",
        "tokenizer.json",
        "vocab.txt",
        "modules.json",
        "model.safetensors",
    ]


def test_optional_files_may_be_absent_on_a_mirror(served, requests, monkeypatch):
    download = huggingface_hub.hf_hub_download

    def mirror(name, file, revision):
        if file.startswith("tokenizer"):
            raise OSError("cannot connect") from NotFoundError(file)
        return download(name, file, revision)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mirror)
    assert locate("owner/tiny").vocabulary == (served / "vocab.txt").read_bytes()


def test_other_architecture_is_refused_before_its_weights_are_fetched(served, requests, edit_json):
    edit_json(served / "config.json", model_type="gpt2")
    with pytest.raises(UserError, match="gpt2"):
        locate("owner/tiny")
    assert requests == ["config.json"]


def test_pickled_weights_are_not_fetched(served, requests):
    (served / "model.safetensors").rename(served / "pytorch_model.bin")
    with pytest.raises(UserError, match="pickled"):
        locate("owner/tiny")
    assert "pytorch_model.bin" not in requests


def test_unknown_name_may_be_either_mistake(requests):
    with pytest.raises(UserError, match=r"owner/tinny is not a local path, and .* hub"):
        locate("owner/tinny")


def test_a_model_that_another_program_cached_gets_its_pooling_or_a_warning(served, requests, monkeypatch, caplog):
    for file in served.iterdir():
        huggingface_hub.hf_hub_download("owner/tiny", file.name, None)
    kinds = ("Transformer", "Pooling", "Normalize")
    (served / "modules.json").write_text(json.dumps([{"type": kind, "path": kind} for kind in kinds]))
    with monkeypatch.context() as offline:
        offline.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=OSError("no network")))
        assert not locate("owner/tiny").own_pooling.unit_length
    assert "used as it is cached" in caplog.text
    assert locate("owner/tiny").own_pooling.unit_length
