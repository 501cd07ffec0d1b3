"""Times start-up, and how caching and the dump grow with ten times the data. Prints Markdown tables.

python -m benchmarks.scaling --spiece=spiece.model
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.measuring import SMALL_XLNET, TINY, imdb_rows, measure, print_table, write_rows, xltune_command

_DEV_ROWS = 100


def to_first_step(model: dict[str, Any], data: Path, folder: Path, run: str) -> tuple[float, float, float]:
    """A one-step run: seconds until its cache is written and until its step is taken, and its peak memory."""
    flags = {"train_file": data, "valid_fraction": 0, "output_dir": folder, "model_dir": folder / run}
    began = time.time()
    done = measure(xltune_command(**model, **flags, do_train=True, train_steps=1, train_batch_size=32))
    cached, stepped = (path.stat().st_mtime for path in (*folder.glob("*.tf_record"), *folder.glob(f"{run}/events.*")))
    return cached - began, stepped - began, done.peak_megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--spiece", type=Path, required=True, help="XLNet's released spiece.model")
    parser.add_argument("--max_seq_length", type=int, default=128)
    options = parser.parse_args()
    bert = {"init_checkpoint": TINY, "max_seq_length": options.max_seq_length}
    xlnet = {"model_config_path": SMALL_XLNET, "spiece_model_file": options.spiece}
    xlnet["max_seq_length"] = options.max_seq_length

    with tempfile.TemporaryDirectory() as name:
        scratch, reviews = Path(name), imdb_rows()
        dev = write_rows(scratch / "dev.jsonl", reviews[:_DEV_ROWS])
        to_first_step(bert, dev, scratch / "download", "first")
        sets = {
            copies: write_rows(
                scratch / f"{copies}.jsonl", ((f"{n} {text}", label) for n in range(copies) for text, label in reviews)
            )
            for copies in (1, 10)
        }
        start_up = [["`--help`", f"{measure(xltune_command(help=True)).seconds:.2f}"]]
        for family, model in (("BERT", bert), ("XLNet", xlnet)):
            cached, _, _ = to_first_step(model, sets[1], scratch / family, "first")
            start_up.append([f"{family}: from the start until {len(reviews):,} reviews are cached", f"{cached:.1f}"])
            for engine in ("auto", "strategy"):
                _, stepped, _ = to_first_step(model | {"engine": engine}, sets[1], scratch / family, engine)
                start_up.append([f"{family}: a rerun, until its first step, `--engine={engine}`", f"{stepped:.1f}"])
        print_table(["Start-up", "Seconds"], start_up)

        growth = []
        for copies, data in sets.items():
            folder = scratch / f"{copies}-fold"
            cached, _, memory = to_first_step(bert, data, folder, "first")
            flags = {"output_dir": folder, "model_dir": folder / "first", "dev_file": dev, "predict_batch_size": 32}
            dump = measure(xltune_command(**flags, do_dump=True))
            growth.append([copies * len(reviews), cached, memory, dump.seconds, dump.peak_megabytes])
        rows = [[f"{figure:,.0f}" for figure in row] for row in growth]
        rows.append([f"{large / small:.2f} times" for small, large in zip(*growth, strict=True)])
        print_table(["Reviews", "Cache, s", "Cache, peak MB", "Dump, s", "Dump, peak MB"], rows)


if __name__ == "__main__":
    main()
