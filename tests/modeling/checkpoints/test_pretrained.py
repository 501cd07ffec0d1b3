import dataclasses
import json
import os

import numpy as np
import pytest
import tensorflow as tf

from xltune.data.tokenizers.spiece import SentencePiece
from xltune.modeling.checkpoints import config_file_content, locate
from xltune.processors import UserError

FAMILIES = pytest.mark.parametrize("family", ["bert", "xlnet"])


def activation(config):
    return getattr(config, "hidden_act", None) or config.ff_activation


def edit_vocabulary(path, target, edit):
    target.write_text("".join(f"{token}\n" for token in edit(path.read_text("utf-8").split("\n")[:-1])), "utf-8")
    return str(target)


@FAMILIES
def test_every_golden_command_line_is_accepted(golden, monkeypatch, family):
    monkeypatch.chdir(golden / family)
    commands = [json.loads(path.read_bytes()) for path in (golden / family).glob("*/*/flags.json")]
    assert len(commands) >= 5
    for flags in commands:
        lower_case = flags.get("do_lower_case", flags.get("uncased"))
        model = locate(
            flags["init_checkpoint"],
            config_path=flags.get("bert_config_file") or flags["model_config_path"],
            vocabulary_path=flags.get("vocab_file") or flags["spiece_model_file"],
            lower_case=lower_case,
            family=family,
        )
        assert (model.config.family, activation(model.config)) == (family, "gelu_tanh")
        assert (model.weights.path, model.lower_case) == (flags["init_checkpoint"], bool(lower_case))


@pytest.mark.parametrize(
    "name", [".", "bert_model.ckpt", "bert_model.ckpt.index", "bert_model.ckpt.data-00000-of-00001"]
)
def test_any_name_for_a_checkpoint_finds_what_lies_beside_it(golden, monkeypatch, name):
    monkeypatch.chdir(golden / "bert/pretrained")
    model = locate(name)
    assert os.path.normpath(model.weights.path) == "bert_model.ckpt"
    assert (model.config.hidden_size, model.lower_case) == (32, True)
    assert model.vocabulary == (golden / "bert/pretrained/vocab.txt").read_bytes()


def test_random_weights_need_a_config_and_a_vocabulary(golden):
    config, vocabulary = (str(golden / "xlnet/pretrained" / name) for name in ("xlnet_config.json", "spiece.model"))
    model = locate(None, config_path=config, vocabulary_path=vocabulary)
    assert (model.weights, model.config.n_layer, model.lower_case) == (None, 3, False)
    with pytest.raises(UserError, match="Set --spiece_model_file"):
        locate(None, config_path=config)
    with pytest.raises(UserError, match="Set --init_checkpoint"):
        locate(None)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bert", {"hidden_act": "gelu_erf", "layer_norm_eps": 1e-5, "hidden_dropout_prob": 0.0}),
        ("bert", {"hidden_act": "relu"}),
        ("xlnet", {"ff_activation": "gelu_erf", "summary_type": "attn", "clamp_len": 5, "use_summ_proj": False}),
        ("xlnet", {"untie_r": False, "dropatt": 0.0, "init": "uniform"}),
    ],
)
def test_described_run_folder_reads_back_from_remote_storage(golden, tmp_path, save_checkpoint, family, changes):
    model = locate(str(golden / family / "pretrained"))
    config, folder = dataclasses.replace(model.config, **changes), f"ram://{tmp_path.name}"
    tf.io.gfile.makedirs(folder)
    files = {f"{family}_config.json": config_file_content(config, not model.lower_case)}
    files[os.path.basename(model.vocabulary_path)] = model.vocabulary
    for name, content in files.items():
        with tf.io.gfile.GFile(f"{folder}/{name}", "wb") as file:
            file.write(content)
    save_checkpoint(f"{folder}/model.ckpt-3", model.weights)

    again = locate(folder)
    assert (again.config, again.lower_case, again.vocabulary) == (config, not model.lower_case, model.vocabulary)
    original = json.loads((golden / family / f"pretrained/{family}_config.json").read_bytes())
    written = json.loads(files[f"{family}_config.json"])
    assert original.keys() <= written.keys()
    assert written.get("hidden_act", written.get("ff_activation")) in ("gelu", "relu")


@FAMILIES
@pytest.mark.parametrize(("written", "expected"), [("gelu", "gelu_erf"), ("gelu_pytorch_tanh", "gelu_tanh")])
def test_gelu_form_travels_with_huggingface_weights(golden, huggingface_folder, edit_json, family, written, expected):
    folder = huggingface_folder(family)
    edit_json(folder / "config.json", hidden_act=written, ff_activation=written, layer_norm_eps=1e-7)
    for config_path in (None, str(golden / family / f"pretrained/{family}_config.json")):
        config = locate(str(folder), config_path=config_path).config
        assert (activation(config), config.layer_norm_eps) == (expected, 1e-7)


def test_gelu_form_travels_with_a_run_folder(golden, released_folder, edit_json):
    folder = released_folder("bert")
    edit_json(folder / "bert_config.json", gelu_form="erf")
    config_path = str(golden / "bert/pretrained/bert_config.json")
    assert locate(str(folder), config_path=config_path).config.hidden_act == "gelu_erf"


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("bert", "model_type", "gpt2"),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "hidden_act", "silu"),
        ("bert", "hidden_size", "32"),
        ("bert", "num_attention_heads", 5),
        ("bert", "hidden_dropout_prob", 1),
        ("bert", "vocab_size", None),
        ("xlnet", "attn_type", "uni"),
        ("xlnet", "bi_data", True),
        ("xlnet", "summary_activation", None),
        ("xlnet", "summary_type", "max"),
    ],
)
def test_unsupported_config_is_refused(huggingface_folder, edit_json, family, key, value):
    folder = huggingface_folder(family)
    edit_json(folder / "config.json", **{key: value})
    with pytest.raises(UserError, match=rf"config\.json .*{key}"):
        locate(str(folder))


def test_broken_config_is_refused_unless_overridden(golden, released_folder):
    folder = released_folder("bert")
    (folder / "bert_config.json").write_text("{")
    with pytest.raises(UserError, match="not valid JSON"):
        locate(str(folder))
    assert locate(str(folder), config_path=str(golden / "bert/pretrained/bert_config.json")).config.hidden_size == 32


def test_other_family_is_refused(golden):
    bert, xlnet = golden / "bert/pretrained", golden / "xlnet/pretrained"
    with pytest.raises(UserError, match="belongs to XLNet, but --bert_config_file"):
        locate(str(xlnet), family="bert")
    with pytest.raises(UserError, match="config for BERT, but the model is XLNet"):
        locate(str(xlnet), config_path=str(bert / "bert_config.json"))
    with pytest.raises(UserError, match="not a vocabulary for XLNet"):
        locate(str(xlnet), vocabulary_path=str(bert / "vocab.txt"))
    with pytest.raises(UserError, match="not a vocabulary for BERT"):
        locate(str(bert), vocabulary_path=str(xlnet / "spiece.model"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tokens: [*tokens, "extra"], "446 tokens, but .* 445"),
        (lambda tokens: tokens[:400], "400 tokens, but .* 445"),
        (lambda tokens: [*tokens[:-2], *tokens[:-3:-1]], "token 443 is '##ee'"),
    ],
)
def test_foreign_vocabulary_is_refused(golden, tmp_path, edit, message):
    folder = golden / "bert/pretrained"
    with pytest.raises(UserError, match=message):
        locate(str(folder), vocabulary_path=edit_vocabulary(folder / "vocab.txt", tmp_path / "vocab.txt", edit))


def test_padded_table_and_renamed_spare_tokens_are_accepted(golden, tmp_path):
    folder = golden / "bert/pretrained"
    path = edit_vocabulary(folder / "vocab.txt", tmp_path / "v.txt", lambda t: [t[0], "jargon", *t[2:-3]])
    assert b"jargon" in locate(str(folder), vocabulary_path=path).vocabulary


@pytest.mark.parametrize(("change", "lower_case"), [(str.lower, True), (str.title, False)])
def test_bert_casing_shows_in_the_vocabulary(released_folder, change, lower_case):
    folder = released_folder("bert")
    edit_vocabulary(folder / "vocab.txt", folder / "vocab.txt", lambda ts: [t if "[" in t else change(t) for t in ts])
    assert locate(str(folder)).lower_case is lower_case
    with pytest.raises(UserError, match=f"Set --do_lower_case={lower_case}"):
        locate(str(folder), lower_case=not lower_case)


def test_doubtful_casing_only_warns(released_folder, caplog):
    folder = released_folder("bert")
    edit_vocabulary(folder / "vocab.txt", folder / "vocab.txt", lambda ts: [t if "[" in t else t.lower() for t in ts])
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert locate(str(folder), lower_case=True).lower_case
    assert locate(str(released_folder("xlnet")), lower_case=True).lower_case
    assert [record.getMessage().split()[0] for record in caplog.records] == ["--do_lower_case", "--uncased"]


@pytest.mark.parametrize("option", [{"strip_accents": False}, {"tokenizer_class": "BertJapaneseTokenizer"}])
def test_other_text_rules_are_refused(huggingface_folder, edit_json, option):
    folder = huggingface_folder("bert")
    edit_json(folder / "tokenizer_config.json", **option)
    with pytest.raises(UserError, match=r"tokenizer_config\.json"):
        locate(str(folder))


@pytest.mark.parametrize("lower_case", [False, True])
def test_tokenizer_json_alone_gives_vocabulary_and_casing(golden, huggingface_folder, lower_case):
    folders = {family: huggingface_folder(family, lower_case=lower_case) for family in ("bert", "xlnet")}
    for name in ("vocab.txt", "spiece.model", "tokenizer_config.json"):
        for folder in folders.values():
            (folder / name).unlink(missing_ok=True)
    bert, xlnet = (locate(str(folder)) for folder in folders.values())
    assert bert.lower_case is xlnet.lower_case is lower_case
    assert bert.vocabulary == (golden / "bert/pretrained/vocab.txt").read_bytes()
    cases = json.loads((golden / "xlnet/tokenization.json").read_bytes())
    rows = SentencePiece(xlnet.vocabulary, lower_case=False).encode([case["text"] for case in cases])
    assert rows == [case["cased"]["ids"] for case in cases]


def test_labels_come_only_from_a_text_classifier(golden, export, edit_json):
    model = locate(str(golden / "bert/pretrained"))
    weights = {**model.weights, "output_weights": np.ones((11, 32)), "output_bias": np.ones(11)}
    folder = export(model, weights=weights, labels="kjihgfedcba", problem_type="multi_label_classification")
    found = locate(str(folder))
    assert (found.labels, found.problem_type) == (tuple("kjihgfedcba"), "multi_label_classification")
    edit_json(folder / "config.json", architectures=["BertForTokenClassification"])
    found = locate(str(folder))
    assert (found.labels, "output_weights" in found.weights) == (None, False)
    assert locate(str(export(model, weights=weights))).labels is None


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("models/typo", r"does not exist\. In models there is: bert\.zip, pytorch_model\.bin"),
        ("./typo", "does not exist"),
        ("absent/bert_model.ckpt", "does not exist"),
        ("a/b/c", "does not exist"),
        ("models", "pickled"),
        ("models/pytorch_model.bin", "pickled"),
        ("models/bert.zip", "Unpack it"),
        (".", r"holds neither .* there is: models"),
    ],
)
def test_wrong_path_is_explained_without_the_hub(tmp_path, monkeypatch, path, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for name in ("pytorch_model.bin", "bert.zip"):
        (tmp_path / "models" / name).touch()
    with pytest.raises(UserError, match=message):
        locate(path)


@pytest.mark.parametrize(("strip_accents", "file"), [(None, "vocab.txt"), (False, "tokenizer.json")])
def test_a_tokenizer_json_is_run_only_if_the_original_lacks_its_rules(
    huggingface_folder, edit_json, strip_accents, file
):
    folder = huggingface_folder("bert")
    rules = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    edit_json(folder / "tokenizer.json", normalizer=rules | {"strip_accents": strip_accents})
    found = locate(str(folder))
    assert (found.vocabulary, found.lower_case) == ((folder / file).read_bytes(), True)
    with pytest.raises(UserError, match="--do_lower_case is False"):
        locate(str(folder), lower_case=False)
