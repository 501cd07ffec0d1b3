"""Exports of checkpoints that the original programs trained, judged by those programs' logits."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import xltune
from tests.support import read_variables
from tests.support.reviews import reviews, run

pytestmark = pytest.mark.slow

CASES = {"bert": "mrpc", "xlnet": "imdb"}
FEATURES = ("input_ids", "input_mask", "segment_ids")
SERVE = """
import json, sys
import tensorflow as tf

results = []
for folder, batch in json.load(sys.stdin):
    serve = tf.saved_model.load(folder).signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    results.append(serve(**{n: tf.constant(v, specs[n].dtype) for n, v in batch.items()})["logits"].numpy().tolist())
assert not {"xltune", "modeling", "data"} & set(sys.modules)
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def exports(original, tmp_path_factory):
    """By family: the export's folder, and the original's dev examples."""
    found = {}
    for family, task in CASES.items():
        (model, expected), folder = original(family, task), tmp_path_factory.mktemp(family)
        run(**model, task_name=task, output_dir=folder, do_export=True)
        found[family] = folder / "export", expected["examples"]["dev"]
    return found


def texts_of(examples):
    return [(e["text_a"], e["text_b"]) if e["text_b"] is not None else e["text_a"] for e in examples]


def assert_logits(found, examples):
    np.testing.assert_allclose(found, [example["logits"] for example in examples], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", CASES)
def test_an_export_loads_and_holds_no_optimiser_slots(exports, family):
    folder, examples = exports[family]
    assert_logits(xltune.load(folder).logits(texts_of(examples)), examples)
    (index,) = folder.glob("*.index")
    assert not [name for name in read_variables(index.with_suffix("")) if "adam" in name.lower()]


@pytest.mark.parametrize("family", CASES)
def test_transformers_gives_the_logits_from_text(exports, family):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder, examples = exports[family]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "huggingface")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "huggingface")
    # Transformers cuts pairs by another rule, and gives an empty second text a separator of its own.
    examples = [e for e in examples if e["text_b"] is None or (e["text_b"].strip() and e["input_mask"][-1] == 0)]
    with torch.no_grad():
        logits = model(**tokenizer(texts_of(examples), padding=True, truncation=True, return_tensors="pt")).logits
    assert len(examples) > 5
    assert_logits(logits.numpy(), examples)
    assert list(model.config.id2label.values()) == {"bert": ["0", "1"], "xlnet": ["neg", "pos"]}[family]


def test_the_saved_model_takes_any_shape_with_tensorflow_alone(exports, tmp_path):
    requests, wanted = [], []
    for family, (folder, examples) in exports.items():
        real = [np.array(example["input_mask"]) == (family == "bert") for example in examples]
        row = int(np.argmin(np.sum(real, 1)))
        padded = {name: [example[name] for example in examples] for name in FEATURES}
        bare = {name: [np.array(examples[row][name])[real[row]].tolist()] for name in FEATURES}
        requests += [(str(folder / "saved_model"), batch) for batch in (padded, bare)]
        wanted += [examples, [examples[row]]]
    command = [sys.executable, "-I", "-c", SERVE]
    done = subprocess.run(command, input=json.dumps(requests), capture_output=True, text=True, cwd=tmp_path, check=True)
    assert "custom gradients" not in done.stderr
    for logits, examples in zip(json.loads(done.stdout), wanted, strict=True):
        assert_logits(logits, examples)


def test_a_hugging_face_folder_on_its_own_loads_too(exports, tmp_path):
    folder, examples = exports["bert"]
    model = xltune.load(shutil.copytree(folder / "huggingface", tmp_path / "alone"))
    examples = [example for example in examples if example["input_mask"][-1] == 0]
    assert_logits(model.logits(texts_of(examples)), examples)


def test_a_released_checkpoint_exports_its_encoder_but_does_not_predict(golden, tmp_path):
    from safetensors.numpy import load_file

    released = golden / "bert" / "pretrained"
    run(init_checkpoint=released, output_dir=tmp_path, do_export=True)
    assert [path.name for path in (tmp_path / "export").glob("[!.]*")] == ["huggingface"]
    ours = load_file(tmp_path / "export" / "huggingface" / "model.safetensors")["bert.pooler.dense.weight"]
    np.testing.assert_array_equal(ours.T, read_variables(released / "bert_model.ckpt")["bert/pooler/dense/kernel"])
    with pytest.raises(xltune.UserError, match="has no trained head"):
        xltune.load(released).predict(["a text"])


def test_an_export_never_replaces_a_run(out, finished_run, tmp_path):
    for source, target in ((out, out), (tmp_path / "new", out)):
        with pytest.raises(xltune.UserError, match="is a run folder"):
            run(output_dir=source, init_checkpoint=finished_run, export_dir=target, do_export=True)


def test_a_loaded_model_answers_texts_and_outlives_its_folder(out):
    model, new = xltune.load(out), reviews(6, seed=1)
    shutil.rmtree(out)
    assert model.predict(new.text) == list(new.label)
    probabilities = model.predict_proba(iter(new.text))
    assert [model.labels[column] for column in probabilities.argmax(1)] == list(new.label)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    assert (model.embed(["", "soup"]).shape, model.predict([]), model.predict_proba([]).shape) == ((2, 32), [], (0, 3))
    for wrong, message in (("soup", "Pass a list"), (new[["label"]], "has no 'text'"), (["a", None], "Item 1 is None")):
        with pytest.raises(xltune.UserError, match=message):
            model.predict(wrong)
    with pytest.raises(xltune.UserError, match=f"{out} does not exist"):
        xltune.load(out)


def test_a_summary_that_transformers_takes_over_the_padding_is_exported_with_a_warning(original, tmp_path, capsys):
    run(**original("xlnet", "imdb")[0], task_name="imdb", summary_type="mean", output_dir=tmp_path, do_export=True)
    assert "these logits only for unpadded batches" in capsys.readouterr().err
