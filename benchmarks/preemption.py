"""Kills a run with SIGKILL at random moments, restarts it each time, and compares it with an unbroken run.

    python benchmarks/preemption.py [--kills=20] [--engines estimator strategy] [--seed=0]

The run is the tests' tiny BERT, with dropout on. The exit status is 1 if a weight differs by more than 1e-5.
"""

import argparse
import contextlib
import importlib
import importlib.util
import logging
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import xltune  # noqa: E402
from xltune import runtime  # noqa: E402

LIMIT, SAVE_STEPS = 1e-5, 4
BERT = ROOT / "tests" / "golden" / "bert"
FLAGS = {
    "task_name": "mrpc",
    "data_dir": BERT / "data" / "mrpc",
    "init_checkpoint": BERT / "pretrained",
    "max_seq_length": 48,
    "do_train": True,
    "train_batch_size": 8,
    "learning_rate": 1e-3,
    "save_steps": SAVE_STEPS,
    "max_save": 1,
    "log_step_count_steps": 1,
}


class StepReporter(logging.Handler):
    """Tells the parent of each step and waits for its answer, so that a run cannot outrun its kill."""

    def __init__(self, parent: Connection) -> None:
        super().__init__()
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        if match := re.match(r"Training: step ([\d,]+)/", record.getMessage()):
            self._parent.send(int(match[1].replace(",", "")))
            self._parent.recv()


def train(flags: dict[str, Any], parent: Connection) -> None:
    logging.getLogger("xltune").addHandler(StepReporter(parent))
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
        xltune.run(**flags)


@contextlib.contextmanager
def attempt(flags: dict[str, Any]) -> Iterator[Connection]:
    """A process that is killed when the block ends. It is forked, which saves importing TensorFlow each time."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=train, args=(flags, theirs))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


def allow_steps(run: Connection, last: int) -> None:
    while True:
        step = run.recv()
        run.send(None)
        if step >= last:
            return


def finish(flags: dict[str, Any]) -> float:
    """Returns the seconds up to the first step."""
    began = time.monotonic()
    with attempt(flags) as run:
        run.poll(None)
        start_up = time.monotonic() - began
        allow_steps(run, flags["train_steps"])
        run.poll(None)  # until the process ends
    return start_up


def saving(folder: Path) -> bool:
    return any(path.is_dir() for path in folder.glob(".unfinished-*"))


def kill_repeatedly(flags: dict[str, Any], kills: int, start_up: float, draw: random.Random) -> int:
    """Aims in turn at a save, a step and start-up. Returns how many kills left a save unfinished."""
    folder, during_saves = flags["output_dir"], 0
    for number, period in enumerate(sorted(draw.sample(range(1, flags["train_steps"] // SAVE_STEPS), kills))):
        aim = ("save", "step", "save", "step", "start-up")[number % 5]
        with attempt(flags) as run:
            if aim == "save":
                allow_steps(run, period * SAVE_STEPS)
                while not saving(folder) and not run.poll(0.0002):
                    pass
            elif aim == "step":
                allow_steps(run, period * SAVE_STEPS + draw.randrange(1, SAVE_STEPS))
            time.sleep(draw.uniform(0, start_up if aim == "start-up" else 0.005))
        during_saves += aim == "save" and saving(folder)
    return during_saves


def largest_difference(first: Path, second: Path, step: int) -> float:
    load = runtime.tensorflow().train.load_checkpoint
    ours, theirs = (load(str(folder / f"model.ckpt-{step}")) for folder in (first, second))
    names = theirs.get_variable_to_shape_map()
    return float(np.max([np.abs(ours.get_tensor(name) - theirs.get_tensor(name)).max() for name in names]))


def main() -> None:
    engines = ["estimator", "strategy"] if importlib.util.find_spec("tensorflow_estimator") else ["strategy"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines)
    parser.add_argument("--seed", type=int, default=0, help="chooses the moments")
    arguments = parser.parse_args()
    runtime.tensorflow()
    importlib.import_module("xltune.pipeline.call")

    draw, steps, passed = random.Random(arguments.seed), (2 * arguments.kills + 1) * SAVE_STEPS, True
    for engine in arguments.engines:
        with tempfile.TemporaryDirectory() as scratch:
            whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
            flags = FLAGS | {"engine": engine, "train_steps": steps, "output_dir": broken}
            start_up = finish(flags | {"output_dir": whole})
            during_saves = kill_repeatedly(flags, arguments.kills, start_up, draw)
            finish(flags)
            difference = largest_difference(broken, whole, steps)
        passed &= difference <= LIMIT
        print(
            f"{engine}: {arguments.kills} kills in {steps} steps, {during_saves} during a save; "
            f"largest weight difference {difference:.1e}",
            flush=True,
        )
    sys.exit(not passed)


if __name__ == "__main__":
    main()
