import json

import numpy as np
import pytest
import tensorflow as tf

from xltune.modeling.checkpoints import locate, read_checkpoint
from xltune.processors import UserError

DATA = ".data-00000-of-00001"


def test_values_come_back_with_floats_as_float32(tmp_path, save_checkpoint):
    values = [[0.5, -2.0, 3.25]]
    stored = {kind.name: tf.constant(values, kind) for kind in (tf.float16, tf.bfloat16, tf.float32, tf.float64)}
    weights = read_checkpoint(save_checkpoint(tmp_path / "a.ckpt", {**stored, "global_step": np.int64(7)}))
    assert weights.shapes == {**dict.fromkeys(stored, (1, 3)), "global_step": ()}
    for name in stored:
        np.testing.assert_array_equal(weights[name], np.float32(values), strict=True)
    np.testing.assert_array_equal(weights["global_step"], np.int64(7), strict=True)
    assert weights.get("absent") is None


@pytest.mark.parametrize("suffix", [".index", DATA])
@pytest.mark.parametrize("damage", ["cut", "missing"])
def test_incomplete_checkpoint_is_refused_at_once(released_folder, suffix, damage):
    file = released_folder("bert") / f"bert_model.ckpt{suffix}"
    file.write_bytes(file.read_bytes()[:-20]) if damage == "cut" else file.unlink()
    with pytest.raises(UserError, match=rf"bert_model\.ckpt{suffix[:5]}"):
        locate(str(file.parent))


def test_path_that_tensorflow_cannot_open_is_not_called_corrupt(tmp_path, save_checkpoint):
    with pytest.raises(UserError, match="for a pattern"):
        read_checkpoint(save_checkpoint(tmp_path / "run[1].ckpt", {"a": 1.0}))


def test_corrupt_variable_is_named(tmp_path, save_checkpoint):
    prefix = save_checkpoint(tmp_path / "m", {"a": np.ones(9), "b": np.ones(9)})
    with open(prefix + DATA, "r+b") as file:
        file.write(b"garbage")
    with pytest.raises(UserError, match=r"Cannot read a from .*corrupt"):
        read_checkpoint(prefix)["a"]


def test_folder_gives_its_newest_complete_checkpoint(released_folder, save_checkpoint):
    folder = released_folder("bert")
    weights = dict(read_checkpoint(str(folder / "bert_model.ckpt")))
    for step in (9, 10, 11):
        save_checkpoint(folder / f"model.ckpt-{step}", weights)
    (folder / f"model.ckpt-11{DATA}").write_bytes(b"cut")
    assert locate(str(folder)).weights.path == str(folder / "model.ckpt-10")
    (folder / "checkpoint").write_text('model_checkpoint_path: "/moved/bert_model.ckpt"\n')
    assert locate(str(folder)).weights.path == str(folder / "bert_model.ckpt")


def test_unrelated_checkpoints_in_one_folder_are_listed(tmp_path, save_checkpoint):
    for name in ("one.ckpt", "two.ckpt"):
        save_checkpoint(tmp_path / name, {"a": 1.0})
    with pytest.raises(UserError, match=r"one\.ckpt, two\.ckpt"):
        locate(str(tmp_path))


def test_released_variables_are_all_listed(public_data, tmp_path, save_checkpoint):
    released = public_data / "released/xlnet_cased_L-12_H-768_A-12"
    names = [variable["name"] for variable in json.loads((released / "variables.json").read_bytes())]
    arrays = {name: np.zeros((32000, 1) if "lookup_table" in name else 1, np.float32) for name in names}
    model = locate(
        save_checkpoint(tmp_path / "xlnet_model.ckpt", arrays),
        config_path=str(released / "xlnet_config.json"),
        vocabulary_path=str(released / "spiece.model"),
    )
    assert (sorted(model.weights), model.config.n_layer, model.lower_case) == (sorted(names), 12, False)
