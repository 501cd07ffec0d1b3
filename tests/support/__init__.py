"""What tests share. This module has paths, and readers of what a run writes."""

import csv
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests" / "golden"
HAS_ESTIMATOR = importlib.util.find_spec("tensorflow_estimator") is not None
ENGINES = ["estimator", "strategy"] if HAS_ESTIMATOR else ["strategy"]

_INPUTS = ("data_dir", "init_checkpoint", "bert_config_file", "vocab_file", "model_config_path", "spiece_model_file")
_OUTPUTS = ("output_dir", "model_dir", "predict_dir")


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def about(scores, tolerance=1e-6):
    """Equal to a call's results if those are nearly these. Some of them are lists."""
    return {name: pytest.approx(value, abs=tolerance) for name, value in scores.items()}


def golden_flags(family, case, folder, name="flags.json"):
    """An original's own flags for `case`, such as "runs/imdb", writing below `folder`."""
    flags = read_json(GOLDEN / family / case / name)
    flags |= {key: str(GOLDEN / family / flags[key]) for key in _INPUTS if key in flags}
    return flags | {key: str(folder / Path(flags[key]).name) for key in _OUTPUTS if key in flags}


def command(**flags):
    return [sys.executable, str(ROOT / "run_classifier.py"), *(f"--{name}={value}" for name, value in flags.items())]


def run_command(**flags):
    return subprocess.run(command(**flags), capture_output=True, text=True, timeout=300, check=False)


def read_records(path):
    """Each record as a dict of lists, by TensorFlow's own reader."""
    import tensorflow as tf

    examples = (tf.train.Example.FromString(record.numpy()) for record in tf.data.TFRecordDataset(str(path)))
    return [
        {name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in example.features.feature.items()}
        for example in examples
    ]


def read_variables(prefix):
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(prefix))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def read_table(path, delimiter=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))
