import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import Ridge

from tests.support import GOLDEN
from tests.support.relatives import OPTIONS, new_relative
from tests.support.reviews import reviews
from xltune.data.cache import encode
from xltune.data.store import Store
from xltune.distillation import ngram_student as ngrams
from xltune.distillation.augmentation import variations
from xltune.distillation.transformer_student import lowest_layers
from xltune.model.opening import open_origin
from xltune.model.text_model import TextModel, new_head
from xltune.processors import Example, Task
from xltune.settings.groups import ModelFlags


def test_the_solver_gives_scikit_learns_ridge_on_the_spelt_out_features():
    rng = np.random.default_rng(0)
    features = scipy.sparse.random(80, 50, 0.2, "csr", np.float32, 0)
    is_token, embeddings, targets = np.arange(50) < 30, rng.normal(0, 0.4, (30, 6)), rng.normal(size=(80, 3))
    kernel = ngrams._ridge(features, is_token, embeddings.astype(np.float32), targets)
    whole = np.hstack([features.toarray(), features[:, is_token] @ embeddings])
    expected = Ridge(ngrams._PENALTY, fit_intercept=False).fit(whole, targets).predict(whole)
    np.testing.assert_allclose(features @ kernel, expected, atol=0.02)


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_variations_are_new_but_keep_the_special_tokens(family, pairs):
    origin = open_origin(str(GOLDEN / family / "pretrained"), ModelFlags(max_seq_length=24))
    backbone, tokenizer = origin.backbone, origin.backbone.tokenizer
    examples = [Example("", text, text[::-1] if pairs else None) for text in reviews(30).text]
    real = Store([encode(examples, backbone.featurizer)[0]])
    made, again = (
        Store(variations(real, 200, tokenizer, origin.weights[backbone.config.table], pairs=pairs, seed=1))
        for _ in range(2)
    )
    assert len(made) == 200 and made.fingerprint == again.fingerprint and made.lengths.max() <= 24
    known = {tuple(ids) for ids in real.token_ids()}
    assert sum(tuple(ids) not in known for ids in made.token_ids()) > 150
    specials = (tokenizer.pair if pairs else tokenizer.single).special_ids
    assert {tuple(ids[np.isin(ids, specials)]) for ids in made.token_ids()} == {tuple(specials)}


@pytest.mark.parametrize("family", [*OPTIONS, "xlnet"])
def test_a_transformer_students_weights_are_all_the_teachers(family, tmp_path):
    if family == "xlnet":
        backbone = open_origin(str(GOLDEN / "xlnet/pretrained"), ModelFlags()).backbone
    else:
        paths = {name: str(path) for name, path in new_relative(tmp_path, family).items() if name.endswith("file")}
        backbone = open_origin(None, ModelFlags(**paths)).backbone
    task = Task.of_kind("custom", "classification", ("a", "b"), pairs=False)
    teacher = TextModel(backbone, task, new_head(backbone, task))
    student = lowest_layers(teacher, 1)
    assert {spec.layer for spec in student.network.specs.values()} - {None, -1} == {0}
    for name, spec in student.network.specs.items():
        assert teacher.network.specs[name].shape[1:] == spec.shape[1:]
