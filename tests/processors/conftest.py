import logging

import pytest

from xltune.processors import TableOptions, open_tables


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XLTUNE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def notices(caplog, monkeypatch):
    """The input log, captured even after another test has given the program's logger a handler of its own."""
    logger = logging.getLogger("xltune.input")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, logger.name)
    return caplog


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write_file


@pytest.fixture
def read(write):
    """Writes one file, and returns its (text, label) rows."""

    def read_file(name, content, split="train", **options):
        corpus = open_tables({split: write(name, content)}, TableOptions(**options))
        return [(example.text_a, example.label) for example in corpus.split(split)()]

    return read_file
