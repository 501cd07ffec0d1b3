"""A frozen encoder gives the same vectors on ONNX Runtime as on the engine."""

import dataclasses

import numpy as np
import pytest

from tests.support import GOLDEN
from tests.support.reviews import reviews
from xltune.data.cache import store_of
from xltune.export import onnx_encoder, onnx_rules
from xltune.model.opening import open_origin
from xltune.processors import Example
from xltune.settings.groups import HardwareFlags, ModelFlags, PredictionFlags
from xltune.training import frozen_vectors
from xltune.training.engines.which_engine import open_engine
from xltune.training.scorer import Scorer

HARDWARE = HardwareFlags(engine="strategy", num_core_per_host=1)


@pytest.mark.parametrize(
    ("flags", "pairs", "is_expressed"),
    [
        (ModelFlags(pooling="mean", max_seq_length=8, truncation="window"), False, True),
        (ModelFlags(pooling="product"), True, True),
        (ModelFlags(pooling="mean"), False, False),
    ],
)
def test_both_runtimes_give_the_same_vectors(flags, pairs, is_expressed, tmp_path, monkeypatch):
    origin, texts = open_origin(str(GOLDEN / "bert/pretrained"), flags), reviews(40).text
    examples = [Example("", a, b if pairs else None) for a, b in zip(texts, texts[::-1], strict=True)]
    store, engine = store_of(examples, origin.backbone.featurizer), open_engine(HARDWARE, str(tmp_path))
    expected = frozen_vectors.FrozenVectors("", Scorer(engine, HARDWARE, PredictionFlags()), 0).computed(
        origin, store, pairs=pairs
    )
    monkeypatch.setattr(frozen_vectors, "_LEAST_ONNX_WORK", 0)
    monkeypatch.setattr(onnx_encoder, "_PART_TOKENS", 100)
    if is_expressed:
        monkeypatch.setattr(engine, "predict", None)
    else:
        monkeypatch.delitem(onnx_rules.RULES, "MatMul")
    vectors = frozen_vectors.FrozenVectors(str(tmp_path), Scorer(engine, HARDWARE, PredictionFlags()), 0)
    np.testing.assert_allclose(vectors.of(origin, store, pairs=pairs), expected, atol=1e-5)

    halved = Scorer(engine, dataclasses.replace(HARDWARE, use_bfloat16=True), PredictionFlags())
    assert not frozen_vectors.FrozenVectors("", halved, 0).uses_onnx(origin.backbone)
