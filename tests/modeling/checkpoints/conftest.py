import json
import shutil
import socket

import pytest
import tensorflow as tf

from xltune.modeling.checkpoints import locate, write_huggingface


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*address, **_):
        pytest.fail(f"looked up {address}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.fixture
def save_checkpoint():
    def save(prefix, arrays):
        names = sorted(arrays)
        tensors = [tf.constant(arrays[name]) for name in names]
        tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=[""] * len(names), tensors=tensors)
        return str(prefix)

    return save


@pytest.fixture
def edit_json():
    def edit(path, **changes):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))

    return edit


@pytest.fixture
def released_folder(golden, tmp_path):
    """A copy of a family's tiny pretrained model, in the released layout."""
    return lambda family: shutil.copytree(golden / family / "pretrained", tmp_path / f"released_{family}")


@pytest.fixture
def export(tmp_path):
    """Writes a `Pretrained` as a Hugging Face folder, with any arguments changed."""

    def write(model, **changes):
        folder = tmp_path / f"huggingface_{model.config.family}"
        vocabulary, lower_case = (changes.pop(name, getattr(model, name)) for name in ("vocabulary", "lower_case"))
        tokenizer = model.tokenizer_class(vocabulary, lower_case=lower_case)
        arguments = {"config": model.config, "weights": model.weights, "tokenizer": tokenizer, "max_seq_length": 64}
        write_huggingface(str(folder), **arguments | changes)
        return folder

    return write


@pytest.fixture
def huggingface_folder(golden, export):
    return lambda family, **changes: export(locate(str(golden / family / "pretrained")), **changes)
