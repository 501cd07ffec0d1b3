import json

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from xltune.modeling.checkpoints import locate
from xltune.processors import UserError, files


def assert_same_weights(actual, expected, dtype=np.float32):
    names = set(expected) - {"global_step"}
    assert actual.shapes == {name: expected[name].shape for name in names}
    for name in names:
        np.testing.assert_array_equal(actual[name], expected[name].astype(dtype).astype(np.float32), strict=True)


@pytest.mark.parametrize("family", ["bert", "xlnet"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, tf.bfloat16.as_numpy_dtype])
def test_old_spellings_and_half_precision_are_read(golden, huggingface_folder, family, dtype):
    path = huggingface_folder(family) / "model.safetensors"
    tensors = {"embeddings.position_ids": np.arange(4)}
    for name, value in safetensors.numpy.load_file(path).items():
        name = name.removeprefix("bert.").removeprefix("transformer.")
        tensors[name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")] = value.astype(dtype)
    safetensors.numpy.save_file(tensors, path)
    assert_same_weights(locate(str(path)).weights, locate(str(golden / family / "pretrained")).weights, dtype)


@pytest.mark.parametrize("name", ["", "model.safetensors.index.json", "part-1.safetensors"])
def test_shards_are_read_from_remote_storage(golden, huggingface_folder, tmp_path, name):
    folder, remote = huggingface_folder("xlnet"), f"ram://{tmp_path.name}"
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    weight_map = {key: f"part-{index % 2}.safetensors" for index, key in enumerate(tensors)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    for shard in set(weight_map.values()):
        safetensors.numpy.save_file({k: v for k, v in tensors.items() if weight_map[k] == shard}, folder / shard)
    tf.io.gfile.makedirs(remote)
    for file in folder.iterdir():
        tf.io.gfile.copy(str(file), f"{remote}/{file.name}")
    assert_same_weights(locate(f"{remote}/{name}").weights, locate(str(golden / "xlnet/pretrained")).weights)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-1], lambda data: data[:50], lambda data: b"", lambda data: data[:8] + data[9:] + b"!"],
)
def test_damaged_file_is_refused_at_once(huggingface_folder, damage):
    path = huggingface_folder("bert") / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=r"model\.safetensors .* is cut off"):
        locate(str(path.parent))


def test_quantised_weights_are_refused(huggingface_folder):
    path = huggingface_folder("bert") / "model.safetensors"
    safetensors.numpy.save_file({"embeddings.word_embeddings.weight": np.zeros((445, 32), np.int8)}, path)
    with pytest.raises(UserError, match="as I8"):
        locate(str(path))


def test_a_remote_file_is_opened_once_for_all_its_tensors(huggingface_folder, tmp_path, monkeypatch):
    remote, opened, open_file = f"ram://{tmp_path.name}", [], tf.io.gfile.GFile
    files.copy(str(huggingface_folder("bert")), remote)
    monkeypatch.setattr(tf.io.gfile, "GFile", lambda path, mode: opened.append(path) or open_file(path, mode))
    assert len(dict(locate(remote).weights)) > 10
    assert opened.count(f"{remote}/model.safetensors") == 1
