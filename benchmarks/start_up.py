"""Measures the wait for any real work or answer, a run's size, and what repeated calls in one process keep in memory.

    python -m benchmarks.start_up --data=DATA

Run nothing else meanwhile. The memory is read from Linux's /proc.
"""

import argparse
import gc
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import xltune
from benchmarks.measuring import MINILM, TINY, measure, xltune_command

_ROUNDS, _WARM_CALLS, _CALLS = 3, 4, 16
_TEXT = "a gripping film with a weak ending"
_PORTABLE = (
    "import sys; sys.path[0] = sys.argv[1]; import predictor; predictor.Predictor(sys.argv[1]).predict([input()])"
)
_LOAD = "import sys, xltune; xltune.load(sys.argv[1]).predict([input()])"


def one_step(table: Path, model: str, folder: str | Path) -> dict[str, Any]:
    return {"train_file": table, "init_checkpoint": model, "output_dir": folder, "do_train": True, "train_steps": 1}


def beside_import(table: Path) -> None:
    rounds = []
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as out:
            commands = (
                [sys.executable, "-c", "import tensorflow"],
                xltune_command(**one_step(table, MINILM, out)),
                xltune_command(output_dir=out, predict_file=table, do_predict=True),
            )
            rounds.append([measure(command).seconds for command in commands])
    importing, training, predicting = map(statistics.median, zip(*rounds, strict=True))
    print(f"import tensorflow: {importing:.1f} s")
    print(f"One step of MiniLM: {training:.1f} s, {training / importing:.2f} times")
    print(f"Predicting the same rows: {predicting:.1f} s")


def first_step_of_base(table: Path) -> None:
    def seconds() -> float:
        with tempfile.TemporaryDirectory() as out:
            flags = one_step(table, "google-bert/bert-base-uncased", out) | {"train_steps": 9}
            began, command = time.perf_counter(), xltune_command(**flags, log_step_count_steps=1)
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
                next(line for line in process.stderr if " 1/9" in line)
                process.kill()
                return time.perf_counter() - began

    print(f"BERT-Base's first step ends after {statistics.median(seconds() for _ in range(_ROUNDS)):.1f} s")


def finished_run(table: Path) -> None:
    """One text through a run and through its portable folder, each in a new process, and the run's size."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as text:
        tuned = {"init_checkpoint": MINILM, "train_steps": 5, "learning_rate": 1e-4, "valid_fraction": 0.1}
        measure(xltune_command(train_file=table, output_dir=out, **tuned))
        weights = sum(path.stat().st_size for path in Path(out, "model").glob("*.data-*")) / 1e6
        size = sum(path.stat().st_size for path in Path(out).rglob("*") if path.is_file()) / 1e6
        print(f"The run: {size:.0f} MB, {size / weights:.2f} times its weights")
        measure(xltune_command(output_dir=out, do_export=True))
        print(_TEXT, file=text, flush=True)
        commands = {
            "The portable folder": [sys.executable, "-c", _PORTABLE, f"{out}/export/portable"],
            "A pipe into the run": xltune_command(output_dir=out, predict_file="-"),
            "xltune.load": [sys.executable, "-c", _LOAD, out],
            "A file of 999 texts": xltune_command(output_dir=out, predict_file=table),
            "That file, through TensorFlow": xltune_command(output_dir=out, predict_file=table, engine="strategy"),
        }
        for title, command in commands.items():
            rounds = []
            for _ in range(1 if "file" in title else 5):
                text.seek(0)
                rounds.append(measure(command, text))
            seconds, peak = statistics.median(one.seconds for one in rounds), max(one.peak_megabytes for one in rounds)
            print(f"{title}: {seconds:.2f} s, {peak:.0f} MB")


def growth(table: Path) -> None:
    def megabytes_after(calls: int, **flags: Any) -> float:
        for _ in range(calls):
            with tempfile.TemporaryDirectory() as out:
                xltune.run(**one_step(table, TINY, out), do_eval=True, **flags)
        gc.collect()
        return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024

    for title, flags in {"plain call": {}, "call of --auto": {"auto": True, "valid_fraction": 0.1}}.items():
        before = megabytes_after(_WARM_CALLS, **flags)
        kept = (megabytes_after(_CALLS, **flags) - before) / _CALLS
        print(f"Each further {title} keeps {kept:.1f} MB, from {before:,.0f} MB")


def main() -> None:
    parts = {part.__name__: part for part in (beside_import, first_step_of_base, finished_run, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.data / "panel" / "sst2" / "train.csv")


if __name__ == "__main__":
    main()
