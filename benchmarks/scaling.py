"""Times start-up, and how caching and the dump grow with ten times the data. Prints Markdown tables.

python -m benchmarks.scaling --spiece=spiece.model
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.measuring import SMALL_XLNET, TINY, Row, imdb_rows, measure, print_table, write_rows, xltune_command

_DEV_ROWS = 100


def one_step(flags: dict[str, Any], folder: Path, run: str) -> tuple[float, float, float]:
    """Seconds from the command's start until its cache is written and until its step is taken, and its peak memory."""
    began = time.time()
    folders = {"output_dir": folder, "model_dir": folder / run}
    done = measure(xltune_command(**flags, **folders, do_train=True, train_steps=1, train_batch_size=32))
    cached, stepped = (path.stat().st_mtime for path in (*folder.glob("*.tf_record"), *folder.glob(f"{run}/events.*")))
    return cached - began, stepped - began, done.peak_megabytes


def start_up(reviews: list[Row], spiece: Path, scratch: Path) -> list[list[str]]:
    """On IMDB's own layout, a file a review, at length 256."""
    for number, (text, label) in enumerate(reviews):
        path = scratch / "aclImdb" / "train" / label / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    data = {"task_name": "imdb", "data_dir": scratch / "aclImdb", "max_seq_length": 256}
    models = {
        "BERT-Tiny": {"init_checkpoint": TINY},
        "Small XLNet": {"model_config_path": SMALL_XLNET, "spiece_model_file": spiece},
    }
    rows = []
    for name, model in models.items():
        cached, _, _ = one_step(model | data, scratch / name, "first")
        reruns = [one_step(model | data | {"engine": e}, scratch / name, e)[1] for e in ("auto", "strategy")]
        rows.append([name, *(f"{seconds:.1f}" for seconds in (cached, *reruns))])
    return rows


def growth(reviews: list[Row], dev: Path, scratch: Path) -> list[list[str]]:
    """BERT-Tiny on one JSON Lines file, at length 128."""
    figures = []
    for copies in (1, 10):
        rows = ((f"{copy} {text}", label) for copy in range(copies) for text, label in reviews)
        data, folder = write_rows(scratch / f"{copies}.jsonl", rows), scratch / f"{copies}-fold"
        cached, _, memory = one_step({"init_checkpoint": TINY, "train_file": data, "dev_file": dev}, folder, "run")
        dump = measure(xltune_command(output_dir=folder, model_dir=folder / "run", do_dump=True, predict_batch_size=32))
        figures.append([copies * len(reviews), cached, memory, dump.seconds, dump.peak_megabytes])
    ratios = [f"{large / small:.2f} times" for small, large in zip(*figures, strict=True)]
    return [*([f"{figure:,.0f}" for figure in row] for row in figures), ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--spiece", type=Path, required=True, help="XLNet's released spiece.model")
    spiece, reviews = parser.parse_args().spiece, imdb_rows()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        dev = write_rows(scratch / "dev.jsonl", reviews[:_DEV_ROWS])
        one_step({"init_checkpoint": TINY, "train_file": dev}, scratch / "download", "run")
        print(f"--help: {measure([*xltune_command(), '--help']).seconds:.2f} s\n")
        header = ["Model", "Until cached, s", "Rerun's first step, `auto`, s", "The same, `strategy`, s"]
        print_table(header, start_up(reviews, spiece, scratch))
        print_table(
            ["Reviews", "Cache, s", "Cache, peak MB", "Dump, s", "Dump, peak MB"], growth(reviews, dev, scratch)
        )


if __name__ == "__main__":
    main()
