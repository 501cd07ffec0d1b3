import sys
import types

from xltune import console
from xltune.console import Progress, logging_to_stderr


def count_to_five():
    with logging_to_stderr(), Progress("Training", 5, unit="step", every=2) as progress:
        for _ in range(5):
            progress.advance(1, "loss 0.5")


def test_a_log_file_gets_plain_lines(capsys):
    count_to_five()
    lines = [line.rpartition(", ")[0] for line in capsys.readouterr().err.splitlines()]
    assert lines == [f"Training: step {step}/5, loss 0.5" for step in (2, 4, 5)]


def test_a_slow_first_step_does_not_count_towards_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(console, "time", types.SimpleNamespace(monotonic=iter([0, 20, 22, 24, 26, 28]).__next__))
    count_to_five()
    assert [line.rpartition(", ")[2] for line in capsys.readouterr().err.splitlines()] == [
        f"{seconds} s left" for seconds in (6, 2, 0)
    ]


def test_a_notebook_gets_a_bar(capsys, monkeypatch):
    shell = types.SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    count_to_five()
    last = capsys.readouterr().err.rpartition("\r")[2]
    assert last.startswith("Training: 100%")
    assert "loss 0.5" in last
