"""Which engine serves a call."""

import importlib.util
import logging
import os

import tensorflow as tf

from processors import UserError, files
from xltune.engines.devices import device_count, device_kind, has_nvidia_gpu, tpu_address
from xltune.settings.groups import HardwareFlags
from xltune.training.engine import Engine
from xltune.training.model_fn import Compute
from xltune.workers import cluster_size

log = logging.getLogger("xltune")


def check_hardware(hardware: HardwareFlags) -> None:
    if cluster_size() > 1 and hardware.uses_tpu:  # in this order, so that TF_CONFIG is always checked
        raise UserError("One process drives all hosts of a TPU, but TF_CONFIG names several workers. Unset TF_CONFIG.")
    if hardware.engine == "estimator" and (obstacle := _estimator_obstacle(hardware)):
        raise UserError(f"--engine=estimator cannot be used: {obstacle}. Use --engine=strategy.")


def open_engine(hardware: HardwareFlags, scratch_dir: str) -> Engine:
    """`scratch_dir` is a folder that a remote TPU can read."""
    check_hardware(hardware)
    compute = Compute(padded=hardware.uses_tpu or bool(hardware.seq_bucket_lengths), bfloat16=hardware.use_bfloat16)
    if hardware.uses_tpu and tpu_address(hardware) != "local" and not files.is_remote(scratch_dir):
        log.warning("The TPU's hosts write the checkpoints, so they must reach %s. A bucket is usual.", scratch_dir)
    obstacle = _estimator_obstacle(hardware)
    if hardware.engine != "strategy" and not obstacle:
        from xltune.engines.estimator import EstimatorEngine

        why = "as asked" if hardware.engine == "estimator" else "it is installed and can serve this run"
        if not hardware.uses_tpu and device_count(hardware) > 1:
            log.warning("Off a TPU this engine uses one device. For several, use --engine=strategy.")
        return _announced(EstimatorEngine(hardware, compute, scratch_dir), "estimator", why, device_kind(hardware))

    from xltune.engines.strategy import StrategyEngine

    why = "as asked" if hardware.engine == "strategy" else str(obstacle)
    return _announced(StrategyEngine.on(hardware, compute), "strategy", why, device_kind(hardware))


def _announced(engine: Engine, name: str, why: str, kind: str) -> Engine:
    replicas = engine.local_replicas * engine.workers.share.count
    log.info("Engine: %s (%s), TensorFlow %s, on %d x %s", name, why, tf.__version__, replicas, kind)
    if kind == "CPU" and has_nvidia_gpu():
        log.warning(
            "This machine has an NVIDIA GPU, but the run uses the CPU. Install %s, and check the driver with "
            "nvidia-smi. To use the CPU on purpose, set CUDA_VISIBLE_DEVICES=-1.",
            "jax[cuda12]" if name == "jax" else "xltune[gpu]",
        )
    return engine


def _estimator_obstacle(hardware: HardwareFlags) -> str | None:
    if not tf.__version__.startswith("2.15.") or not importlib.util.find_spec("tensorflow_estimator"):
        return "TPUEstimator needs TensorFlow 2.15"
    if "cluster" in os.environ.get("TF_CONFIG", ""):  # even of one worker: the Estimator would act on it by itself
        return "TPUEstimator cannot drive the workers of TF_CONFIG"
    if hardware.uses_tpu:
        return "TPUEstimator takes one length, not buckets" if len(hardware.seq_bucket_lengths or ()) > 1 else None
    several = device_count(hardware) > 1
    return "TPUEstimator drives one device off a TPU" if several and hardware.engine == "auto" else None
