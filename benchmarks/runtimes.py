"""Times the portable folder of all-MiniLM-L6-v2, in float32 and int8, beside ONNX Runtime's and OpenVINO's own ways.

    python -m venv rivals && rivals/bin/pip install 'sentence-transformers[onnx,openvino]'
    python -m benchmarks.runtimes --data=DATA --python=rivals/bin/python [--keep=FOLDER]

Speeds are on a sample of each set's test texts, in rounds in which every runtime has a turn. Accuracy is on them all.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import pandas as pd

import xltune
from benchmarks.measuring import MINILM, measure, print_table, xltune_command

_TIMED_TEXTS = {"banking77": 1000, "imdb": 64}  # about 15,000 tokens
_LENGTH, _ROUNDS = 256, 5  # the length is Sentence Transformers' for this model
_FLOAT, _INT8 = "xltune", "xltune --quantize"
# The encoder stays frozen, so that every runtime has the same weights.
_RECIPE = {"learning_rate": 0, "train_steps": 1, "frozen_layers": 6, "probe_rows": 1000, "folds": 10, "calibrate": True}


def exported(data: Path, folder: Path) -> dict[str, Path]:
    if not (out := folder / "out").exists():
        model = {"init_checkpoint": MINILM, "pooling": "mean", "max_seq_length": _LENGTH}
        measure(xltune_command(train_file=data / "train.csv", output_dir=out, do_train=True, **model, **_RECIPE))
    exports = {_FLOAT: folder / "float32", _INT8: folder / "int8"}
    for name, export in exports.items():
        if not export.exists():
            measure(xltune_command(output_dir=out, do_export=True, export_dir=export, quantize=name == _INT8))
    return {name: export / "portable" for name, export in exports.items()}


def print_speeds(python: Path, data: Path, folder: Path, portable: dict[str, Path]) -> None:
    job = {
        "model": MINILM,
        "length": _LENGTH,
        "rounds": _ROUNDS,
        "portable": {name: str(path) for name, path in portable.items()},
        "texts": list(pd.read_csv(data / "test.csv").text.sample(_TIMED_TEXTS[data.name], random_state=0)),
        "training_texts": list(pd.read_csv(data / "train.csv").text.sample(frac=1, random_state=0)),
    }
    (folder / "job.json").write_text(json.dumps(job))
    output = measure([str(python), str(Path(__file__).with_name("time_runtimes.py")), str(folder / "job.json")]).output
    rounds = json.loads(output.splitlines()[-1])

    def times(ours: str, theirs: str) -> str:
        ratios = [one[ours] / one[theirs] for one in rounds]
        return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    print_table(
        [data.name, "Texts a second", "float32 is, times", "int8 is, times"],
        (
            [name, f"{statistics.median(one[name] for one in rounds):,.1f}", times(_FLOAT, name), times(_INT8, name)]
            for name in rounds[0]
        ),
    )


def print_accuracies(data: Path, portable: dict[str, Path]) -> None:
    test, rows = pd.read_csv(data / "test.csv"), []
    for name, path in portable.items():
        answers = pd.DataFrame(xltune.load(path).predict_records(test.text))
        shares = (answers.prediction == test.label, answers.confidence, answers.familiarity)
        rows.append([name, *(f"{share.mean():.4f}" for share in shares)])
    print_table([data.name, "Accuracy", "Mean confidence", "Mean familiarity"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--python", type=Path, required=True)
    parser.add_argument("--keep", type=Path, help="for the runs and the converted models, which are then used again")
    parser.add_argument("--only", choices=("speed", "accuracy"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in _TIMED_TEXTS:
            data, folder = options.data / "panel" / name, Path(options.keep or scratch, name)
            portable = exported(data, folder)
            if options.only != "accuracy":
                print_speeds(options.python, data, folder, portable)
            if options.only != "speed":
                print_accuracies(data, portable)


if __name__ == "__main__":
    main()
