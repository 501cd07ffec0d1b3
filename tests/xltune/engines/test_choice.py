import json
import logging

import pytest
import tensorflow as tf

from processors import UserError
from tests.support import HAS_ESTIMATOR
from xltune.engines import devices
from xltune.engines.choice import open_engine
from xltune.settings.groups import HardwareFlags


def cluster(index=0, **jobs):
    return json.dumps({"cluster": jobs, "task": {"type": "worker", "index": index}})


def test_auto_takes_the_estimator_where_it_is_installed_and_says_why(caplog, tmp_path):
    with caplog.at_level(logging.INFO, "xltune"):
        engine = open_engine(HardwareFlags(), str(tmp_path))
    assert type(engine).__name__ == ("EstimatorEngine" if HAS_ESTIMATOR else "StrategyEngine")
    assert ("it is installed" if HAS_ESTIMATOR else "needs TensorFlow 2.15") in caplog.text


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="needs a TensorFlow that sees no GPU")
@pytest.mark.parametrize(("has_gpu", "visible", "warns"), [(True, "0", True), (True, "-1", False), (False, "0", False)])
def test_the_device_is_named_and_an_idle_gpu_is_warned_of(
    has_gpu, visible, warns, engine, caplog, monkeypatch, tmp_path
):
    (tmp_path / ("nvidia0" if has_gpu else "nvidiactl")).touch()
    monkeypatch.setattr(devices, "_GPU_FILES", devices._GPU_FILES.replace("/dev", str(tmp_path)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with caplog.at_level(logging.INFO, "xltune"):
        open_engine(HardwareFlags(engine=engine), str(tmp_path))
    assert "on 1 x CPU" in caplog.text
    assert ("Install xltune[gpu]" in caplog.text) == warns


def test_a_cluster_of_one_worker_is_one_process(monkeypatch, tmp_path):
    monkeypatch.setenv("TF_CONFIG", cluster(worker=["127.0.0.1:9"]))
    engine = open_engine(HardwareFlags(), str(tmp_path))
    assert (type(engine).__name__, engine.workers.share.count) == ("StrategyEngine", 1)


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("worker", {}, "TF_CONFIG is not of the form"),
        (cluster(2, worker=["127.0.0.1:9"] * 2), {}, "TF_CONFIG is not of the form"),
        (cluster(worker=["127.0.0.1:9"], ps=["127.0.0.1:9"]), {}, "names a 'ps' job"),
        (cluster(worker=["127.0.0.1:9"] * 2), {"engine": "estimator"}, "Use --engine=strategy"),
        (cluster(worker=["127.0.0.1:9"] * 2), {"tpu": "local"}, "Unset TF_CONFIG"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused(config, flags, message, monkeypatch, tmp_path):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(UserError, match=message):
        open_engine(HardwareFlags(**flags), str(tmp_path))
