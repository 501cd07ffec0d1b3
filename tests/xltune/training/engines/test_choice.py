import json
import logging

import pytest
import tensorflow as tf

from tests.support import HAS_ESTIMATOR, ROOT
from xltune.processors import UserError
from xltune.settings.groups import HardwareFlags
from xltune.training.engines import devices, jax_installation
from xltune.training.engines import which_engine as choice
from xltune.training.engines.which_engine import open_engine


def cluster(index=0, **jobs):
    return json.dumps({"cluster": jobs, "task": {"type": "worker", "index": index}})


def test_auto_takes_the_estimator_where_it_is_installed_and_says_why(caplog, tmp_path):
    with caplog.at_level(logging.INFO, "xltune"):
        engine = open_engine(HardwareFlags(), str(tmp_path))
    assert type(engine).__name__ == ("EstimatorEngine" if HAS_ESTIMATOR else "StrategyEngine")
    assert ("it is installed" if HAS_ESTIMATOR else "the default") in caplog.text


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


@pytest.mark.parametrize(
    ("jax_sees", "tensorflow_sees", "flags", "chosen"),
    [
        ("tpu", False, {}, True),
        ("tpu", False, {"tpu": "local"}, True),
        ("gpu", False, {}, True),
        ("gpu", True, {}, False),
        ("cpu", False, {}, False),
        ("tpu", False, {"engine": "strategy"}, False),
        ("tpu", False, {"tpu": "grpc://127.0.0.1:9"}, False),
    ],
)
def test_auto_takes_jax_for_what_only_jax_sees(jax_sees, tensorflow_sees, flags, chosen, with_jax, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: jax_sees)
    monkeypatch.setattr(choice, "has_accelerator_plugin", lambda: True)
    monkeypatch.setattr(choice, "tensorflow_has_accelerator", lambda: tensorflow_sees)
    assert choice.uses_jax(HardwareFlags(**flags)) == chosen


@pytest.mark.parametrize(
    ("version", "flags", "message"),
    [
        ("0.7.2", {}, r"needs JAX 0.12, but this is 0.7.2. Install xltune\[jax\]"),
        ("0.13.0", {}, "but this is 0.13.0"),
        ("0.12.2", {"tpu": "grpc://127.0.0.1:9"}, "on the TPU VM itself"),
        ("0.12.2", {"tpu": "local"}, r"No TPU could be started at --tpu=local \(JAX sees only a CPU\)"),
    ],
)
def test_jax_is_refused_where_it_cannot_serve(version, flags, message, with_jax, monkeypatch, tmp_path):
    monkeypatch.setattr("importlib.metadata.version", lambda _: version)
    with pytest.raises(UserError, match=message):
        open_engine(HardwareFlags(engine="jax", **flags), str(tmp_path))


def test_without_jax_its_engine_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(UserError, match=r"JAX is not installed. Install xltune\[jax\]"):
        open_engine(HardwareFlags(engine="jax"), str(tmp_path))


def test_the_extras_install_a_jax_that_the_engine_accepts():
    bounds = ">={}.{},<{}.{}".format(*jax_installation.VERSIONS[0], *jax_installation.VERSIONS[1])
    project = (ROOT / "setup.py").read_text()
    assert f'"jax{bounds}"' in project and f'"jax[tpu]{bounds}"' in project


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
