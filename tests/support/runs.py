"""Short runs of the golden BERT, in this process or in others. As a program, it makes the calls in a JSON file."""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import xltune
from tests.support import GOLDEN, ROOT, about, read_json, read_variables

BERT = GOLDEN / "bert"
NO_DROPOUT = {"dropout": 0, "dropatt": 0, "head_dropout": 0}


def training(folder, **changes):
    """Eight steps on 37 pairs, so the batches cross into a second epoch."""
    return {
        "task_name": "mrpc",
        "data_dir": str(BERT / "data/mrpc"),
        "init_checkpoint": str(BERT / "pretrained"),
        "output_dir": str(folder),
        "max_seq_length": 48,
        "do_train": True,
        "train_steps": 8,
        "train_batch_size": 8,
        "learning_rate": 1e-3,
        "engine": "strategy",
    } | changes


def one_layer(folder):
    """Flags for a graph that builds in a third of the time."""
    path = Path(folder) / "one_layer.json"
    path.write_text(json.dumps(read_json(BERT / "pretrained/bert_config.json") | {"num_hidden_layers": 1}))
    return {"bert_config_file": str(path)}


def saved_steps(folder):
    return sorted(int(path.stem.rpartition("-")[2]) for path in Path(folder).glob("model.ckpt-*.index"))


def difference(first, second, step=8):
    """The largest over all weights and moments of two folders' checkpoints."""
    ours, theirs = (read_variables(f"{folder}/model.ckpt-{step}") for folder in (first, second))
    assert ours.keys() == theirs.keys()
    return float(np.max([np.abs(ours[name] - theirs[name]).max() for name in ours]))


def assert_same_results(ours, theirs, tolerance):
    """Of two calls: the same predictions, and nearly the same scores."""
    ours, theirs = dict(ours), dict(theirs)
    assert ours.pop("predictions", None) == theirs.pop("predictions", None)
    assert ours == about(theirs, tolerance)


@contextlib.contextmanager
def before_step(step, action):
    """Hands `action` the batch that follows `step` finished steps."""
    from xltune.data.batching import TrainingBatches

    original = TrainingBatches.at

    def at(self, number, share):
        batch = original(self, number, share)
        if number == step:
            action(batch)
        return batch

    with mock.patch.object(TrainingBatches, "at", at):
        yield


def signalled(step, number):
    return before_step(step, lambda _: os.kill(os.getpid(), number))


@contextlib.contextmanager
def started(calls, path, **environment):
    """A process that makes the calls, given as flags by name. `outcomes(path)` has what each returned or raised."""
    path.write_text(json.dumps(calls))
    arguments = [sys.executable, "-m", "tests.support.runs", str(path)]
    with (
        path.with_suffix(".log").open("w") as log,
        subprocess.Popen(arguments, cwd=ROOT, env=os.environ | environment, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
            print(path.with_suffix(".log").read_text())


@contextlib.contextmanager
def two_workers(folder, calls, *, second=None, **environment):
    """`second` changes the calls of the worker that is not the chief."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as other:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, other)]}
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                started(
                    own,
                    folder / f"worker{index}.json",
                    TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
                    **environment,
                )
            )
            for index, own in enumerate([calls, calls | (second or {})])
        ]


def piped_through(folder, content, **flags):
    """What `--predict_file=-` writes for this standard input."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as source, io.TextIOWrapper(io.BytesIO(), "utf-8") as sink:
        source.write(content)
        source.seek(0)
        with mock.patch.multiple(sys, stdin=source, stdout=sink):
            xltune.run(output_dir=folder, predict_file="-", **flags)
        return sink.buffer.getvalue().decode()


def outcomes(path):
    return read_json(path.with_suffix(".out"))


def _make_calls(path):
    found = {}
    for name, flags in read_json(path).items():
        xltune.runtime.tensorflow()
        try:
            with signalled(*flags.pop("signal")) if "signal" in flags else contextlib.nullcontext():
                found[name] = xltune.run(**flags)
        except (xltune.UserError, KeyboardInterrupt) as error:
            found[name] = str(error)
        path.with_suffix(".out").write_text(json.dumps(found))


if __name__ == "__main__":
    _make_calls(Path(sys.argv[1]))
