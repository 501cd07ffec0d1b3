"""A portable folder answers as TensorFlow does, for every family, student and way of reading."""

import dataclasses
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xltune
from tests.support import GOLDEN, ROOT
from tests.support.relatives import OPTIONS, new_relative
from tests.support.reviews import reviews, run
from xltune.data.cache import encode
from xltune.data.store import Store
from xltune.distillation.sequence_student import student_head
from xltune.export import int8
from xltune.export.onnx_translation import INPUTS, Traced
from xltune.export.portable import write_portable
from xltune.linear.ngram_block import NGrams
from xltune.linear.solver import Labelled
from xltune.model.opening import open_origin
from xltune.model.text_model import TextModel, new_head
from xltune.model.trained import Trained
from xltune.modeling.checkpoints import Weights
from xltune.modeling.families import FAMILIES
from xltune.modeling.students import STUDENTS, student_config
from xltune.predictor.ngrams import TOKENS
from xltune.predictor.onnx_predictor import Predictor, open_session
from xltune.predictor.reading import tidied
from xltune.processors import Example, Task
from xltune.settings.groups import ModelFlags

TEXTS = [
    "The old baker found some lovely bread.",
    "",
    "  ",
    "soup 😀👩‍👩‍👧 near 🇫🇷",
    "我的卡还没有到。カード 카드",
    "cafe\u0301 nai\u0308ve Ångström İstanbul ǅ ﬁne ½",
    "[SEP] <s> <sep> [CLS] </s> <cls>",
    "2,000, ``so'' \x00a\u200bb\tc\r\nd \ud83d",
    " ".join(reviews(40).text),
]
PAIRS = [*zip(TEXTS, TEXTS[::-1], strict=True), (TEXTS[0], ""), (TEXTS[-1], TEXTS[-1]), ("", "")]
READINGS = [
    {"truncation": "window", "max_text_length": 90},
    {"truncation": "head_tail", "pooling": "mean"},
    {"truncation": "tail"},
    {},
]


def backbone_of(family, folder, **flags):
    if family in ("bert", "xlnet"):
        return open_origin(str(GOLDEN / family / "pretrained"), ModelFlags(max_seq_length=24, **flags)).backbone
    paths = {
        name: value if name == "max_seq_length" else str(value) for name, value in new_relative(folder, family).items()
    }
    return open_origin(None, ModelFlags(**paths, **flags)).backbone


def model_of(backbone, kind="classification", labels=("a", "b", "c"), pairs=False):
    task = Task.of_kind("custom", kind, labels, pairs=pairs)
    return TextModel(backbone, task, new_head(backbone, task))


def tokens_of(backbone, items):
    examples = [Example("", *map(tidied, [item] if isinstance(item, str) else item)) for item in items]
    return encode(examples, backbone.featurizer)[0]


def some_ngrams(backbone):
    rows = np.arange(len(TEXTS))
    lexicon, linear = NGrams.of(Store([tokens_of(backbone, TEXTS)])).fit(
        rows, Labelled(model_of(backbone).task, rows % 3)
    )
    return lexicon.weights(linear.kernel)


def random_values(model):
    rng = np.random.default_rng(0)
    return {
        name: (rng.normal(name.endswith("gamma"), 0.7 / np.sqrt(spec.shape[-1]), spec.shape)).astype(np.float32)
        for name, spec in model.network.specs.items()
    }


def exported(model, folder, known=None, threshold=0.0, dev=None):
    """The model with random weights, and its Predictor."""
    values = random_values(model) | (known or {})
    trained = Trained(model, Weights("random", {name: v.shape for name, v in values.items()}, values.get), threshold)
    write_portable(str(folder / "portable"), trained, values, [], dev and dev(trained), quantize=True)
    return trained, Predictor(folder / "portable")


def logits_of(trained, items):
    return Traced(trained.model.network, trained.weights).logits(tokens_of(trained.model.backbone, items))


def assert_same(trained, predictor):
    items, task = PAIRS if trained.model.task.pairs else TEXTS, trained.model.task
    expected = logits_of(trained, items)
    assert expected.std(0).min() > 1e-3
    np.testing.assert_allclose(predictor.logits(items), expected, atol=5e-5)
    if task.labels:
        np.testing.assert_allclose(predictor.predict_proba(items), task.rules.probabilities(expected), atol=1e-5)
        labels = task.rules.answers(trained.guesses(expected), task.labels)
        assert predictor.predict(items) == [
            a if "".join(i).strip() else None for a, i in zip(labels, items, strict=True)
        ]


@pytest.mark.parametrize(("number", "family"), list(enumerate([*OPTIONS, "xlnet"])))
def test_each_family(number, family, tmp_path):
    backbone = backbone_of(family, tmp_path, **READINGS[number % len(READINGS)])
    assert_same(*exported(model_of(backbone, pairs=number % 3 == 0), tmp_path))


def test_no_family_is_left_out_above():
    assert set(FAMILIES) <= {*OPTIONS, "xlnet"}


@pytest.mark.parametrize(
    ("flags", "task"),
    [
        ({"pooling": "product"}, {"kind": "regression", "labels": (), "pairs": True}),
        ({"truncation": "head_tail"}, {"labels": ("no", "yes"), "pairs": True}),
    ],
)
def test_scores_of_pairs_and_a_threshold(flags, task, tmp_path):
    assert_same(*exported(model_of(backbone_of("bert", tmp_path, **flags), **task), tmp_path, threshold=0.3))


def test_ngrams_calibration_and_a_threshold_for_each_label(tmp_path):
    backbone = backbone_of("bert", tmp_path, ngrams=True, max_text_length=200, truncation="head_tail")
    model, ngrams = model_of(backbone, "multilabel"), some_ngrams(backbone)
    changes = {"scale": 1.5, "offsets": (0.1, 0, -0.2), "thresholds": (-0.5, 0.4, 0.1), "ngrams": len(ngrams[TOKENS])}
    assert_same(
        *exported(dataclasses.replace(model, head=dataclasses.replace(model.head, **changes)), tmp_path, ngrams)
    )


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("kind", STUDENTS)
def test_each_student(kind, pairs, tmp_path):
    teacher = model_of(backbone_of("xlnet" if pairs else "bert", tmp_path), pairs=pairs)
    known = some_ngrams(teacher.backbone) if kind == "ngram" else {}
    sizes = {"count": len(known[TOKENS])} if known else {"embedding_size": 6, "pairs": pairs}
    config = student_config(architecture=kind, vocab_size=teacher.backbone.config.vocab_size, hidden_size=3, **sizes)
    student = TextModel(dataclasses.replace(teacher.backbone, config=config), teacher.task, student_head(teacher))
    assert_same(*exported(student, tmp_path, known))


@pytest.fixture(scope="module", params=["bert", "xlnet", "roberta"])
def readers(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    backbone = backbone_of(request.param, folder, truncation="head_tail")
    config = student_config(architecture="cnn", vocab_size=backbone.config.vocab_size, embedding_size=2, hidden_size=2)
    teacher = model_of(backbone, pairs=True)
    student = TextModel(dataclasses.replace(backbone, config=config), teacher.task, student_head(teacher))
    return backbone, exported(student, folder)[1].reader


WORDY = st.lists(st.sampled_from([*" ".join(TEXTS[:-1]).split(" "), " ", "1,", "É"]), max_size=30).map(" ".join)


@given(pairs=st.lists(st.tuples(WORDY, WORDY), min_size=1, max_size=4))
def test_the_predictor_reads_the_tokens_that_the_run_does(readers, pairs):
    backbone, reader = readers
    ours, theirs = reader.read(*([tidied(pair[side]) for pair in pairs] for side in (0, 1))), tokens_of(backbone, pairs)
    real = np.arange(theirs["input_ids"].shape[1]) < theirs["lengths"][:, None]
    for name in ("input_ids", "segment_ids"):
        assert getattr(ours, name).tolist() == theirs[name][real].tolist()


def wide_model(folder):
    backbone = backbone_of("bert", folder, pooling="mean")
    config = dataclasses.replace(backbone.config, hidden_size=192, intermediate_size=256, num_hidden_layers=1)
    return model_of(dataclasses.replace(backbone, config=config))


def sure_rows(trained):
    """Rows that the model is sure of."""
    texts = reviews(300).text.to_numpy()
    logits = logits_of(trained, texts)
    margins = np.diff(np.sort(logits)[:, -2:])[:, 0]
    sure = margins > np.median(margins)
    return Store([tokens_of(trained.model.backbone, texts[sure])])


@pytest.mark.parametrize(("outlier", "form"), [(0.0, "fast"), (400.0, "careful")])
def test_int8_is_smaller_and_close_and_a_text_does_not_depend_on_its_neighbours(outlier, form, tmp_path):
    model, inner = wide_model(tmp_path), "bert/encoder/layer_0"
    # As in real encoders: a channel of huge values, which the next layer hardly reads.
    bias, kernel = np.zeros(256, np.float32), np.random.default_rng(1).normal(0, 0.1, (256, 192)).astype(np.float32)
    bias[0], kernel[0] = outlier, 1e-4
    known = {f"{inner}/intermediate/dense/bias": bias, f"{inner}/output/dense/kernel": kernel}
    trained, predictor = exported(model, tmp_path, known, dev=sure_rows)

    assert (predictor.description["precision"], predictor.description["check"]["form"]) == ("int8", form)
    assert (tmp_path / "portable/model.onnx").stat().st_size < 0.4 * sum(v.nbytes for v in trained.weights.values())
    texts = [*reviews(30, seed=1).text]
    expected, found = logits_of(trained, texts), predictor.logits(texts)
    assert 0 < np.linalg.norm(found - expected) < 0.15 * np.linalg.norm(expected - expected.mean(0))
    np.testing.assert_allclose(predictor.logits([TEXTS[-1], texts[3]])[1], found[3], atol=2e-3)


@pytest.mark.parametrize("family", ["bert", "xlnet", "albert", "modernbert"])
def test_each_form_of_int8_is_close_and_keeps_texts_apart(family, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_FEWEST_WEIGHTS", 200)
    model = model_of(backbone_of(family, tmp_path, pooling="mean"))
    traced, tokens = Traced(model.network, random_values(model)), tokens_of(model.backbone, [*reviews(30).text])
    batch = {name: tokens[name].astype(np.int64) for name in INPUTS}
    graph, expected = traced.translated(), traced.logits(batch)
    ranges = int8.ranges_of(graph, [batch])
    assert len(ranges) >= 4
    for form in int8.FORMS:
        session = open_session(int8.quantized(graph, ranges, form).serialized())
        found = session.run(["logits"], batch)[0]
        assert 0 < np.linalg.norm(found - expected) < 0.15 * np.linalg.norm(expected - expected.mean(0)), form
        alone = session.run(["logits"], {name: column[:1] for name, column in batch.items()})[0]
        np.testing.assert_allclose(alone, found[:1], atol=1e-4)


def test_float32_is_kept_if_int8_loses(tmp_path):
    table = np.random.default_rng(0).normal(0, 0.01, ((model := wide_model(tmp_path)).backbone.config.vocab_size, 192))
    # Rounding wipes out all that tells tokens apart, and the positions take the large value away again.
    positions = np.zeros((model.backbone.config.max_position_embeddings, 192), np.float32)
    table[:, 0], positions[:, 0] = 50, -50
    known = {"word_embeddings": table * 30, "position_embeddings": positions * 30}
    known = {f"bert/embeddings/{name}": value.astype(np.float32) for name, value in known.items()}
    trained, predictor = exported(model, tmp_path, known | {"output_bias": np.zeros(3, np.float32)}, dev=sure_rows)
    check = predictor.description["check"]
    assert predictor.description["precision"] == "float32" and check["agreement"] < 0.9
    np.testing.assert_allclose(predictor.logits(TEXTS), logits_of(trained, TEXTS), atol=1e-3)


LOAD = """
import pickle, shutil, sys, xltune
model = xltune.load(sys.argv[1])
try:
    model.predict("one text")
except xltune.UserError:
    sys.stdout.buffer.write(pickle.dumps(model))
assert "tensorflow" not in sys.modules
"""


@pytest.mark.parametrize("name", ["run", "run/student", "bilstm_student"])
def test_the_releases_folders_export(name, tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format_1", tmp_path / "stored") / name
    run(output_dir=folder, dev_file=tmp_path / "stored/reviews.csv", do_export=True)
    expected, portable = xltune.load(folder).predict_proba(TEXTS), folder / "export/portable"
    np.testing.assert_allclose(xltune.load(portable).predict_proba(TEXTS), expected, atol=1e-5)
    if name == "run":
        pickled = subprocess.run([sys.executable, "-c", LOAD, portable], cwd=ROOT, capture_output=True, check=True)
        shutil.rmtree(portable)
        np.testing.assert_allclose(pickle.loads(pickled.stdout).predict_proba(TEXTS), expected, atol=1e-5)
