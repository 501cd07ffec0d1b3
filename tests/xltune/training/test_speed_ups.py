"""Ways to train faster, against the plain form."""

import contextlib
from unittest import mock

import numpy as np
import pytest

import xltune
from tests.support import read_json, run_command
from tests.support.marks import exhaustive
from tests.support.runs import difference, one_layer, training
from xltune.stages import choose

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    flags = training(folder / "out", do_eval=True, **one_layer(folder))
    with mock.patch("xltune.runtime.without_graph_rewriting", lambda **_: contextlib.nullcontext()):
        return flags, xltune.run(**flags)


def test_graphs_that_are_not_rewritten_train_the_same_and_the_setting_is_put_back(plain, tmp_path):
    import tensorflow as tf

    assert xltune.run(**plain[0] | {"output_dir": tmp_path}) == pytest.approx(plain[1], abs=1e-5)
    assert difference(tmp_path, plain[0]["output_dir"]) < 1e-5
    assert not tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]


def test_the_tuned_process_of_the_command_trains_as_an_untuned_one(plain, tmp_path):
    done = run_command(**plain[0] | {"output_dir": tmp_path})
    assert done.returncode == 0, done.stderr
    assert difference(tmp_path, plain[0]["output_dir"]) < 1e-5


def test_training_in_bfloat16_stays_close_and_is_scored_in_float32(plain, tmp_path):
    results = xltune.run(**plain[0] | {"output_dir": tmp_path}, train_in_bfloat16=True, do_dump=True)
    assert results["eval_loss"] != plain[1]["eval_loss"]
    assert results["eval_loss"] == pytest.approx(plain[1]["eval_loss"], abs=2e-3)
    dumped = xltune.read_results(tmp_path).query("split == 'valid'")
    logits = xltune.load(tmp_path).logits(list(zip(dumped.text, dumped.text_b, strict=True)))
    np.testing.assert_allclose(np.stack(dumped.logit), logits, atol=1e-6)


@pytest.mark.parametrize(("gain", "is_used"), [pytest.param(0.3, False, marks=exhaustive), (2.0, True)])
def test_auto_trains_in_bfloat16_where_that_measures_faster(gain, is_used, tmp_path):
    flags = training(tmp_path / "out", auto=True, train_steps=1, **one_layer(tmp_path))
    with (
        mock.patch.object(choose, "bfloat16_gain", return_value=gain),
        mock.patch("xltune.auto.encoder_search._LEAST_BFLOAT16_WIDTH", 32),
    ):
        xltune.run(**flags)
    assert read_json(tmp_path / "out/run.json")["flags"].get("train_in_bfloat16", False) == is_used


def test_a_cpu_that_is_very_slow_in_bfloat16_is_not_given_a_large_product(monkeypatch):
    sizes = []

    def seconds(product, number):
        sizes.append(product.args[1].shape[0])
        return 1000.0 if product.args[0].dtype.name == "bfloat16" else 1.0

    monkeypatch.setattr("timeit.timeit", seconds)
    assert choose.bfloat16_gain() == 0.001 and max(sizes) == 128
