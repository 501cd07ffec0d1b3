"""Times a portable folder of all-MiniLM-L6-v2: its first answer, and its server.

    python -m benchmarks.serving --data=DATA --python=.venv-portable/bin/python [--keep=FOLDER]

`--python` is that of an environment with the folder's requirements, as `make portable` sets one up.
"""

import argparse
import http.client
import json
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import xltune
from benchmarks.measuring import MINILM, measure, xltune_command

_CLIENTS, _SECONDS = 32, 60
_FIRST_ANSWER = """import sys; sys.path.insert(0, sys.argv[1])
from predictor import Predictor
Predictor(sys.argv[1]).predict(["my card has not arrived"])
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])"""


def first_answer(python: str, folder: Path) -> None:
    runs = [measure([python, "-c", _FIRST_ANSWER, str(folder)]) for _ in range(5)]
    print(f"First answer: {statistics.median(run.seconds for run in runs):.2f} s, {int(runs[-1].output) / 1024:.0f} MB")


def under_load(python: str, folder: Path, texts: list[str]) -> None:
    expected = xltune.load(folder).predict_proba(texts).max(1)

    def client(number: int) -> list[tuple[float, bool]]:
        connection, rng, found = http.client.HTTPConnection("127.0.0.1", port), np.random.default_rng(number), []
        while (began := time.perf_counter()) < end:
            row = rng.integers(len(texts))
            connection.request(
                "POST", "/predict", json.dumps({"text": texts[row]}).encode(), {"Content-Type": "application/json"}
            )
            answer = json.load(connection.getresponse())
            found.append((time.perf_counter() - began, abs(answer.get("confidence", -1) - expected[row])))
        return found

    with subprocess.Popen([python, "serve.py", "--port=0"], cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            port, end = int(server.stdout.readline().rpartition(":")[2]), time.perf_counter() + _SECONDS
            with ThreadPoolExecutor(_CLIENTS) as clients:
                seconds, gaps = np.concatenate(list(clients.map(client, range(_CLIENTS)))).T
        finally:
            server.kill()
    median, slow = 1000 * np.percentile(seconds, [50, 99])
    print(f"Server: {len(seconds):,} answers, median {median:.0f} ms, 99th percentile {slow:.0f} ms")
    print(f"Confidences that differ from the text's own by over 0.001: {(gaps > 1e-3).sum()}; at most {gaps.max():.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--python", type=Path, required=True)
    parser.add_argument("--keep", type=Path, help="the run's folder; one that is exported already is used as it is")
    options = parser.parse_args()
    data, python = options.data / "panel" / "banking77", str(options.python.absolute())
    with tempfile.TemporaryDirectory() as scratch:
        out = options.keep or Path(scratch, "out")
        if not (folder := out / "export" / "portable").exists():
            flags: dict[str, object] = {"auto": True, "init_checkpoint": MINILM, "ngrams": False, "do_export": True}
            measure(xltune_command(train_file=data / "train.csv", output_dir=out, quantize=True, **flags))
        texts = list(pd.read_csv(data / "test.csv").text)
        first_answer(python, folder)
        under_load(python, folder, texts)


if __name__ == "__main__":
    main()
