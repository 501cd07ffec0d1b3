"""Checkpoints with exactly the released ones' variables. Their values are made up."""

import json
import shutil

import numpy as np
import pytest

import xltune
from tests.support import read_json
from xltune.model.warm_start import starting_weights
from xltune.modeling.checkpoints import locate, read_checkpoint
from xltune.modeling.checkpoints.tf1 import write_checkpoint
from xltune.modeling.objectives.masked_lm import MaskedLM

XLNET = "xlnet_cased_L-12_H-768_A-12"
RELEASED = pytest.mark.parametrize("name", ["chinese_L-12_H-768_A-12", "uncased_L-24_H-1024_A-16", XLNET])
XLNET_UNUSED = {"global_step", "model/lm_loss/bias", "model/transformer/mask_emb/mask_emb"}
XLNET_NEW = {"model/sequnece_summary/summary/kernel", "model/sequnece_summary/summary/bias"}


def copy_release(public_data, name, folder):
    """Its config and a vocabulary, in `folder`. Returns its variables and our model's specs."""
    source = public_data / "released" / name
    config = shutil.copy(source / ("xlnet_config.json" if name == XLNET else "bert_config.json"), folder)
    if name == XLNET:
        vocabulary = shutil.copy(source / "spiece.model", folder)
    else:
        lines = (source.parent / "uncased_L-12_H-768_A-12/vocab.txt").read_bytes().splitlines(keepends=True)
        (vocabulary := folder / "vocab.txt").write_bytes(b"".join(lines[: read_json(config)["vocab_size"]]))
    config = locate(None, config_path=config, vocabulary_path=vocabulary).config
    variables = json.loads((source / "variables.json").read_bytes())
    return variables, config.specs() if name == XLNET else MaskedLM(config).specs


def made_up(variable):
    """Random, but repeating, which is quick at this size."""
    rng = np.random.default_rng(list(variable["name"].encode()))
    values = variable["name"].endswith("gamma") + 0.02 * rng.standard_normal(100_003, np.float32)
    return np.resize(values.astype(variable["dtype"]), variable["shape"])


@RELEASED
def test_the_models_ask_for_the_released_names_and_shapes(public_data, tmp_path, name):
    variables, specs = copy_release(public_data, name, tmp_path)
    unused, new = (XLNET_UNUSED, XLNET_NEW) if name == XLNET else (set(), set())
    released = {v["name"]: tuple(v["shape"]) for v in variables if v["name"] not in unused}
    assert {key: spec.shape for key, spec in specs.items() if key not in new} == released


@RELEASED
def test_a_full_size_checkpoint_loads(large, public_data, tmp_path, name):
    variables, specs = copy_release(public_data, name, tmp_path)
    write_checkpoint(str(tmp_path / "model.ckpt"), {v["name"]: made_up(v) for v in variables})
    weights = starting_weights(specs, locate(str(tmp_path)).weights, seed=0)
    assert all(np.array_equal(weights[v["name"]], made_up(v)) for v in variables if v["name"] not in XLNET_UNUSED)
    shutil.rmtree(tmp_path)


def test_xlnet_base_takes_a_training_step(large, public_data, tmp_path):
    variables, _ = copy_release(public_data, XLNET, tmp_path)
    write_checkpoint(str(tmp_path / "xlnet_model.ckpt"), {v["name"]: made_up(v) for v in variables})
    (tmp_path / "train.csv").write_text("text,label\nA fine film about a kettle.,good\nDull.,bad\n")
    xltune.run(
        init_checkpoint=str(tmp_path / "xlnet_model.ckpt"),
        train_file=str(tmp_path / "train.csv"),
        valid_fraction=0,
        output_dir=str(tmp_path / "out"),
        do_train=True,
        train_steps=1,
        train_batch_size=2,
        max_seq_length=16,
        learning_rate=1e-3,
    )
    trained = read_checkpoint(str(tmp_path / "out/model.ckpt-1"))
    for variable in variables:
        if variable["name"] not in XLNET_UNUSED:  # Adam's first step moves a value by the rate at most
            moved = np.abs(trained[variable["name"]] - made_up(variable)).max()
            assert 0 < moved < 1.001e-3, variable["name"]
    shutil.rmtree(tmp_path)
