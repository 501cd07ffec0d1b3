import dataclasses
import json
import re

import numpy as np
import pytest

from xltune.data.tokenizers.spiece import SentencePiece
from xltune.modeling.checkpoints import locate, read_checkpoint
from xltune.processors import UserError


@pytest.fixture(scope="module")
def transformers():
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        yield pytest.importorskip("transformers")


def load_whole(auto_class, folder):
    model, report = auto_class.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    return model.eval()


def fine_tuned(golden, run):
    """A golden run's model with its head out of the task's scope, and what the original computed with it."""
    family, task = run.split("/")
    expected = json.loads((golden / family / "runs" / task / "expected.json").read_bytes())
    stored = read_checkpoint(str(golden / family / expected["checkpoint"]))
    weights = {re.sub(r"/(classification|regression)_[^/]+", "/classification", k): v for k, v in stored.items()}
    model = locate(str(golden / family / "pretrained"), lower_case=family == "bert" or task == "sts-b")
    return dataclasses.replace(model, weights=weights), expected


def logits_of(transformers, folder):
    inputs = transformers.AutoTokenizer.from_pretrained(folder)("The baker sold a green kettle.", return_tensors="pt")
    return load_whole(transformers.AutoModelForSequenceClassification, folder)(**inputs).logits.numpy()


@pytest.mark.parametrize("run", ["bert/cola", "bert/mrpc", "xlnet/imdb", "xlnet/mnli_matched", "xlnet/sts-b"])
@pytest.mark.slow
def test_transformers_gives_the_originals_ids_and_logits(transformers, golden, export, run):
    model, expected = fine_tuned(golden, run)
    examples, labels = expected["examples"]["dev"], expected["labels"] or []
    length = len(examples[0]["input_ids"])
    folder = export(model, labels=labels, max_seq_length=length, problem_type=None if labels else "regression")
    # Transformers cuts a pair by a rule of its own.
    examples = [e for e in examples if not e["text_b"] or sum(e["untruncated_lengths"]) + 3 <= length]
    texts = [(e["text_a"], e["text_b"]) if any(e["untruncated_lengths"][1:]) else e["text_a"] for e in examples]

    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, truncation=True, padding="max_length", return_tensors="pt"
    )
    classifier = load_whole(transformers.AutoModelForSequenceClassification, folder)

    assert (inputs["input_ids"] * inputs["attention_mask"]).tolist() == [e["input_ids"] for e in examples]
    np.testing.assert_allclose(classifier(**inputs).logits, [e["logits"] for e in examples], atol=1e-4, rtol=0)
    assert list(classifier.config.id2label.values()) == (labels or ["LABEL_0"])


@pytest.mark.parametrize("run", ["bert/cola", "xlnet/imdb"])
@pytest.mark.parametrize("casing", ["cased", "uncased"])
def test_tokenizer_follows_the_originals_on_awkward_text(transformers, golden, export, run, casing):
    model, _ = fine_tuned(golden, run)
    tokenizer = transformers.AutoTokenizer.from_pretrained(export(model, lower_case=casing == "uncased"))
    cases = json.loads((golden / model.config.family / "tokenization.json").read_bytes())
    if run.startswith("xlnet"):  # A tokenizer.json can only come close to encoding "2000," a second time.
        cases = [case for case in cases if not re.search(r"[0-9],", case["text"])]
    actual = {case["text"]: tokenizer.encode(case["text"], add_special_tokens=False) for case in cases}
    assert actual == {case["text"]: case[casing]["ids"] for case in cases}


def test_tied_biases_equal_repeated_ones(transformers, golden, export):
    model, _ = fine_tuned(golden, "xlnet/imdb")
    tied = {name: value[0] for name, value in model.weights.items() if re.search(r"/r_._bias$", name)}
    repeated = {name: np.stack([value] * 3) for name, value in tied.items()}
    expected = logits_of(transformers, export(model, weights=model.weights | repeated))
    folder = export(model, weights=model.weights | tied, config=dataclasses.replace(model.config, untie_r=False))
    np.testing.assert_array_equal(logits_of(transformers, folder), expected)
    assert locate(str(folder)).config.untie_r


def test_summary_without_projection_has_no_tanh(transformers, golden, export):
    model, _ = fine_tuned(golden, "xlnet/imdb")
    config = dataclasses.replace(model.config, use_summ_proj=False, clamp_len=3)
    folder = export(model, config=config)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)("The baker sold a green kettle.", return_tensors="pt")
    last = load_whole(transformers.AutoModel, folder)(**inputs).last_hidden_state[:, -1].numpy()
    kernel, bias = (model.weights[f"model/classification/logit/{name}"] for name in ("kernel", "bias"))
    np.testing.assert_allclose(logits_of(transformers, folder), last @ kernel + bias, atol=1e-5)
    assert locate(str(folder)).config == config


@pytest.mark.parametrize(
    ("family", "architecture", "tokenizer"),
    [("bert", "BertForPreTraining", "BertTokenizer"), ("xlnet", "XLNetLMHeadModel", "XLNetTokenizer")],
)
def test_pretrained_model_survives_a_trip_through_transformers(
    transformers, golden, huggingface_folder, tmp_path, family, architecture, tokenizer
):
    folder, saved = huggingface_folder(family), tmp_path / "saved"
    load_whole(transformers.AutoModel, folder)
    assert json.loads((folder / "config.json").read_bytes())["architectures"] == [architecture]
    load_whole(getattr(transformers, architecture), folder).save_pretrained(saved, max_shard_size="50KB")
    getattr(transformers, tokenizer).from_pretrained(folder).save_pretrained(saved)

    original, again = locate(str(golden / family / "pretrained")), locate(str(saved))
    assert (again.config, again.lower_case) == (original.config, original.lower_case)
    assert set(again.weights) == set(original.weights) - {"global_step"}
    for name, value in again.weights.items():
        np.testing.assert_array_equal(value, original.weights[name], strict=True)


def test_released_xlnet_tokenizer_splits_dates_from_commas(transformers, public_data, golden, export):
    vocabulary = (public_data / "released/xlnet_cased_L-12_H-768_A-12/spiece.model").read_bytes()
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        export(locate(str(golden / "xlnet/pretrained")), vocabulary=vocabulary)
    )
    texts = [f"By {number}, it cost $10,000." for number in (*range(32), *range(1970, 2020))]
    expected = SentencePiece(vocabulary, lower_case=False).encode(texts)
    assert tokenizer(texts, add_special_tokens=False)["input_ids"] == expected


def test_released_xlnet_vocabulary_survives_as_tokenizer_json(public_data, golden, export):
    released = public_data / "released/xlnet_cased_L-12_H-768_A-12"
    vocabulary = (released / "spiece.model").read_bytes()
    folder = export(locate(str(golden / "xlnet/pretrained")), vocabulary=vocabulary)
    model = locate(None, config_path=str(released / "config.json"), vocabulary_path=str(folder / "tokenizer.json"))
    texts = (public_data / "glue/MRPC/dev.tsv").read_text("utf-8").split("\n")
    texts += [case["text"] for case in json.loads((golden / "xlnet/tokenization.json").read_bytes())]
    rebuilt, original = (SentencePiece(content, lower_case=False) for content in (model.vocabulary, vocabulary))
    assert rebuilt.encode(texts) == original.encode(texts)
    assert model.config.ff_activation == "gelu_erf"


@pytest.mark.parametrize(
    ("changes", "labels", "message"),
    [
        ({"summary_type": "attn"}, (), "summary_type=attn"),
        ({"d_head": 5}, (), r"4 \* 5"),
        ({"n_layer": 4}, (), "has 3 layers"),
        ({}, "abc", "2 outputs, but there are 3 labels"),
    ],
)
def test_what_transformers_cannot_express_is_refused(golden, export, tmp_path, changes, labels, message):
    model, _ = fine_tuned(golden, "xlnet/imdb")
    with pytest.raises(UserError, match=message):
        export(model, config=dataclasses.replace(model.config, **changes), labels=labels)
    assert not list(tmp_path.iterdir())


def test_missing_weight_is_refused(golden, export):
    model, _ = fine_tuned(golden, "bert/cola")
    del model.weights["bert/pooler/dense/bias"]
    with pytest.raises(UserError, match="lack bert/pooler/dense/bias"):
        export(model)
