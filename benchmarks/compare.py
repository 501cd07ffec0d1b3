"""Times xltune and Transformers in turn, on the same data and weights, and prints Markdown tables of the medians.

    python -m benchmarks.compare --sst2=glue/SST-2 --spiece=spiece.model

Every timing is a process of its own. Run nothing else meanwhile.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from benchmarks.measuring import (
    SMALL_XLNET,
    TINY,
    imdb_rows,
    measure,
    print_table,
    sst2_rows,
    write_rows,
    xltune_command,
)

BATCH = 32


@dataclass(frozen=True)
class Workload:
    title: str
    model: str | None  # None: the small XLNet, with random weights
    data: str
    length: int
    warmup: int
    steps: int
    texts: int = 0  # to predict


WORKLOADS = {
    "tiny-sst2": Workload("BERT-Tiny, SST-2, length 128", TINY, "sst2", 128, 20, 150, 16_000),
    "tiny-imdb": Workload("BERT-Tiny, IMDB, length 256", TINY, "imdb", 256, 3, 20, 2000),
    "minilm-sst2": Workload("MiniLM-L6, SST-2", "sentence-transformers/all-MiniLM-L6-v2", "sst2", 128, 2, 25),
    "base-sst2": Workload("BERT-Base, SST-2", "google-bert/bert-base-uncased", "sst2", 128, 1, 6, 480),
    "distilbert-sst2": Workload("DistilBERT, SST-2", "distilbert/distilbert-base-uncased", "sst2", 128, 1, 10, 960),
    "distilroberta-sst2": Workload("DistilRoBERTa, SST-2", "distilbert/distilroberta-base", "sst2", 128, 1, 10, 960),
    "modernbert-sst2": Workload("ModernBERT-base, SST-2", "answerdotai/ModernBERT-base", "sst2", 128, 1, 6, 480),
    "xlnet-imdb": Workload("XLNet, 2 layers of 128, IMDB, length 256", None, "imdb", 256, 2, 12),
}
RIVALS = {"train": ("default", "grouped"), "predict": ("sorted",)}


def prepare(workload: Workload, data: Path, spiece: Path, folder: Path) -> dict[str, Any]:
    """Caches the data, and exports a model with a head for both sides to start from."""
    flags = {"train_file": str(data), "output_dir": str(folder), "max_seq_length": workload.length}
    flags |= {"valid_fraction": 0, "train_batch_size": BATCH}
    small_xlnet = {"model_config_path": SMALL_XLNET, "spiece_model_file": spiece}
    start = {"init_checkpoint": workload.model} if workload.model else small_xlnet
    measure(xltune_command(**flags, **start, do_train=True, do_export=True, train_steps=1))
    return {
        "flags": flags,
        "run": str(folder),
        "model": str(folder / "export" / "huggingface"),
        "data": str(data),
        "batch": BATCH,
        "weight_decay": 0.01 if workload.model else 0.0,  # the families' defaults
        **{name: getattr(workload, name) for name in ("length", "warmup", "steps", "texts")},
    }


def forward_operations(work: dict[str, Any]) -> float:
    """The matrix-product operations that an example needs: no padding, and only the pooled states on top."""
    config = json.loads((Path(work["model"]) / "config.json").read_text())
    family, usual = config["model_type"], ("num_hidden_layers", "hidden_size", "intermediate_size")
    names = {"xlnet": ("n_layer", "d_model", "d_inner"), "distilbert": ("n_layers", "dim", "hidden_dim")}
    layers, width, inner = (config[name] for name in names.get(family, usual))
    tokenizer = Tokenizer.from_file(f"{work['model']}/tokenizer.json")
    with open(work["data"], encoding="utf-8") as file:
        texts = [json.loads(line)["text"] for line, _ in zip(file, range(4000), strict=False)]
    lengths = [min(len(encoded), work["length"]) for encoded in tokenizer.encode_batch(texts)]
    dense = 8 * width**2 + (6 if family == "modernbert" else 4) * width * inner  # its gate is a third matrix
    attention = (6 if family == "xlnet" else 4) * width
    if config.get("classifier_pooling") == "mean":
        return statistics.mean(layers * n * (dense + attention * n) for n in lengths)
    return statistics.mean((layers - 1) * n * (dense + attention * n) + dense + attention * n for n in lengths)


def race(job: str, work: dict[str, Any], engines: list[str], repeats: int) -> dict[str, list[tuple[float, float]]]:
    """Each contender's examples a second and peak memory, a pair a round."""
    sides = dict.fromkeys(RIVALS[job], "transformers") | dict.fromkeys(engines if job == "train" else ["load"], "xltune")
    sides |= {"grouped, bf16": "transformers"} if "bfloat16" in sides else {}
    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for _ in range(repeats):
        for name, side in sides.items():
            done = measure([sys.executable, "-m", f"benchmarks.time_{side}", job, name, json.dumps(work)])
            rounds[name].append((float(done.output.split()[-1]), done.peak_megabytes))
            print(f"  {job} {name}: {rounds[name][-1][0]:.1f}/s, {done.peak_megabytes:.0f} MB", file=sys.stderr)
    return rounds


def table_rows(job: str, rounds: dict[str, list[tuple[float, float]]], peak_rate: float) -> list[list[str]]:
    """`peak_rate` is the examples a second that the machine's matrix-product peak would give."""
    rows = []
    for name, results in rounds.items():
        speed, memory = map(statistics.median, zip(*results, strict=True))
        ratios = [
            statistics.median(ours[0] / theirs[0] for ours, theirs in zip(results, rounds[rival], strict=True))
            for rival in RIVALS[job]
        ]
        who = f"Transformers, {name}" if name.partition(",")[0] in RIVALS[job] else f"xltune, `{name}`"
        shown = ["" if name in RIVALS[job] else f"{ratio:.2f}" for ratio in ratios]
        rows.append([who, f"{speed:,.{int(speed < 100)}f}", *shown, f"{memory:,.0f}", f"{speed / peak_rate:.0%}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sst2", type=Path, required=True, help="GLUE's SST-2 folder")
    parser.add_argument("--spiece", type=Path, required=True, help="XLNet's released spiece.model")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--jobs", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--engines", nargs="+", choices=("estimator", "strategy", "bfloat16"), default=["strategy"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    peak, races = 0.0, []
    with tempfile.TemporaryDirectory() as scratch:
        sets = {"sst2": sst2_rows(options.sst2 / "train.tsv"), "imdb": imdb_rows()}
        data = {name: write_rows(Path(scratch) / f"{name}.jsonl", rows) for name, rows in sets.items()}
        for name in options.workloads:
            workload = WORKLOADS[name]
            print(workload.title, file=sys.stderr)
            # One reading of the peak may fall in a slow spell, which would flatter every share.
            peak = max(peak, float(measure([sys.executable, "-m", "benchmarks.matrix_peak"]).output))
            work = prepare(workload, data[workload.data], options.spiece, Path(scratch) / name)
            for job in (job for job in options.jobs if job == "train" or workload.texts):
                operations = forward_operations(work) * (3 if job == "train" else 1)
                races.append((job, workload.title, operations, race(job, work, options.engines, options.repeats)))

    print(f"Matrix-product peak: {peak / 1e9:.0f} GFLOP/s\n")
    tables: dict[str, list[list[str]]] = {job: [] for job in options.jobs}
    for job, title, operations, rounds in races:
        rows = table_rows(job, rounds, peak / operations)
        tables[job] += [["" if number else title, *row] for number, row in enumerate(rows)]
    for job, rows in tables.items():
        ratios = [f"Times {rival}" for rival in RIVALS[job]]
        print_table([job.capitalize(), "Program", "Examples/s", *ratios, "Peak MB", "Share of peak"], rows)


if __name__ == "__main__":
    main()
