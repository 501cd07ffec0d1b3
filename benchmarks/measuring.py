"""What the benchmarks share: their data, and a child process's time and memory."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from xltune.settings.demo import reviews

TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMALL_XLNET = Path(__file__).parent.parent / "recipes" / "small_xlnet_config.json"
Row = tuple[str, str]  # text, label


@dataclass(frozen=True)
class Finished:
    output: str
    log: str
    seconds: float
    peak_megabytes: float


def measure(command: Sequence[str], source: IO[str] | None = None) -> Finished:
    """`source` is its standard input."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdin=source, stdout=output, stderr=log).pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        log.seek(0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
        return Finished(
            output.read(), log.read(), seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        )


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeats))


def xltune_command(**flags: Any) -> list[str]:
    return [sys.executable, "-m", "run_classifier", *(f"--{name}={value}" for name, value in flags.items())]


def imdb_rows() -> list[Row]:
    return [(review.text_a, str(review.label)) for review in reviews()]


def sst2_rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        return [(row["sentence"], row["label"]) for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]


def write_rows(path: Path, rows: Iterable[Row]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)
    return path


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
