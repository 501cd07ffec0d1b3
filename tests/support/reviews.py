"""Made-up reviews in the tiny BERT's vocabulary, which one word decides, and a model small enough to learn them."""

import json
import random

import pandas as pd

import xltune
from tests.support import GOLDEN

CUES = {"bad": "dreadful", "good": "lovely", "so-so": "flat"}
VOCABULARY = GOLDEN / "bert" / "pretrained" / "vocab.txt"
TOKENS = VOCABULARY.read_text(encoding="utf-8").splitlines()
_FILLERS = ("the", "old", "baker", "found", "some", "bread", "near", "bridge", "soup", "plot", "scene", "coffee")


def text(cues, rng):
    words = [*cues, *rng.choices(_FILLERS, k=rng.randint(2, 7))]
    rng.shuffle(words)
    return " ".join(words)


def reviews(count, seed=0, labels=tuple(CUES)):
    """Sorted by label, as exports often are."""
    rng, names = random.Random(seed), sorted(labels[row % len(labels)] for row in range(count))
    return pd.DataFrame({"text": [text([CUES[name]], rng) for name in names], "label": names})


def token_ids(words):
    return [TOKENS.index(token) for token in ("[CLS]", *words.split(), "[SEP]")]


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def new_bert(folder, scale=0.02):
    """The flags of a one-layer BERT that starts at random."""
    config = json.loads((VOCABULARY.parent / "bert_config.json").read_text()) | {
        "num_hidden_layers": 1,
        "initializer_range": scale,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return {"bert_config_file": folder / "config.json", "vocab_file": VOCABULARY, "max_seq_length": 24}


def run(**flags):
    """On the engine that every TensorFlow has."""
    return xltune.run(**{"engine": "strategy"} | flags)


def train(folder, scale=0.02, **flags):
    schedule = {"train_steps": 120, "train_batch_size": 16, "learning_rate": 4e-3, "dropout": 0, "dropatt": 0}
    return run(**new_bert(folder, scale) | schedule | {"output_dir": folder / "out", "do_train": True} | flags)


def write_examples(path, rows):
    """Rows are dicts of lists. Written with TensorFlow alone."""
    import tensorflow as tf

    kinds = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for name, values in row.items():
                getattr(example.features.feature[name], kinds[type(values[0])]).value.extend(values)
            writer.write(example.SerializeToString())
    return path


def token_record(words, length=0, **more):
    ids = token_ids(words)
    padding = [0] * (length - len(ids))
    return {"input_ids": ids + padding, "input_mask": [1] * len(ids) + padding, **more}
