"""Which engine serves a call."""

import importlib.util
import logging
import os

import tensorflow as tf

from xltune.processors import UserError, files
from xltune.settings.groups import HardwareFlags
from xltune.training.engine import Engine
from xltune.training.engines.devices import (
    device_count,
    device_kind,
    has_nvidia_gpu,
    tensorflow_has_accelerator,
    tpu_address,
)
from xltune.training.engines.jax_installation import has_accelerator_plugin, has_libtpu, jax_obstacle
from xltune.training.engines.tpu_slices import named_slice
from xltune.training.model_fn import Compute
from xltune.training.workers import Workers, cluster_size

log = logging.getLogger("xltune")


def check_hardware(hardware: HardwareFlags) -> None:
    several_workers = cluster_size() > 1  # first, so that TF_CONFIG is always checked
    if hardware.compile_for_tpu:
        named_slice(hardware.compile_for_tpu)
        if jax_obstacle() or not has_libtpu():
            raise UserError(
                "--compile_for_tpu needs JAX and the TPU compiler, libtpu. Install xltune[tpu], on Linux with Python "
                "3.12 or later."
            )
    elif hardware.engine == "jax":
        if obstacle := jax_obstacle():
            raise UserError(f"--engine=jax cannot be used: {obstacle}.")
        if _is_remote_tpu(hardware):
            raise UserError(
                f"--engine=jax cannot reach the TPU {tpu_address(hardware)} from another machine. Run xltune on the "
                "TPU VM itself, with --tpu=local."
            )
    elif several_workers and hardware.uses_tpu:
        raise UserError("One process drives all hosts of a TPU, but TF_CONFIG names several workers. Unset TF_CONFIG.")
    if hardware.engine == "estimator" and (obstacle := _estimator_obstacle(hardware)):
        raise UserError(f"--engine=estimator cannot be used: {obstacle}. Use --engine=strategy.")


def uses_jax(hardware: HardwareFlags) -> bool:
    """As asked, or where JAX sees an accelerator that TensorFlow does not."""
    if hardware.engine != "auto":
        return hardware.engine == "jax"
    # Starting JAX takes hold of the accelerator, so it is asked last.
    if cluster_size() > 1 or _is_remote_tpu(hardware) or not has_accelerator_plugin() or tensorflow_has_accelerator():
        return False
    if obstacle := jax_obstacle():
        log.warning("JAX may see an accelerator that TensorFlow does not, but cannot be used: %s.", obstacle)
        return False
    from xltune.training.engines import jax_devices

    return jax_devices.start(hardware) != "cpu"


def open_engine(hardware: HardwareFlags, scratch_dir: str) -> Engine:
    """`scratch_dir` is a folder that a remote TPU can read."""
    check_hardware(hardware)
    if hardware.compile_for_tpu or uses_jax(hardware):
        return _open_jax(hardware)
    compute = Compute.of(hardware, padded=hardware.uses_tpu or bool(hardware.seq_bucket_lengths))
    if _is_remote_tpu(hardware) and not files.is_remote(scratch_dir):
        log.warning("The TPU's hosts write the checkpoints, so they must reach %s. A bucket is usual.", scratch_dir)
    obstacle = _estimator_obstacle(hardware)
    if hardware.engine != "strategy" and not obstacle:
        from xltune.training.engines.estimator import EstimatorEngine

        why = "as asked" if hardware.engine == "estimator" else "it is installed and can serve this run"
        if not hardware.uses_tpu and device_count(hardware) > 1:
            log.warning("Off a TPU this engine uses one device. For several, use --engine=strategy.")
        return _announced(EstimatorEngine(hardware, compute, scratch_dir), "estimator", why, device_kind(hardware))

    from xltune.training.engines.strategy import StrategyEngine

    why = "as asked" if hardware.engine == "strategy" else str(obstacle) if _has_estimator() else "the default"
    return _announced(StrategyEngine.on(hardware, compute), "strategy", why, device_kind(hardware))


def _open_jax(hardware: HardwareFlags) -> Engine:
    from xltune.training.engines.jax_devices import open_devices
    from xltune.training.engines.jax_engine import JaxEngine
    from xltune.training.engines.tpu_memory import chips_of

    compute = Compute.of(hardware, padded=True)
    if hardware.compile_for_tpu:  # an engine that runs nothing, but shapes and checks the batches as that TPU would
        chips = chips_of(named_slice(hardware.compile_for_tpu))
        return JaxEngine(chips, chips, compute, Workers())
    devices, local, workers = open_devices(hardware)
    engine = JaxEngine(devices, local, compute, workers)
    why = "as asked" if hardware.engine == "jax" else "it sees an accelerator that TensorFlow does not"
    return _announced(engine, "jax", why, "CPU" if local[0].platform == "cpu" else local[0].device_kind)


def _is_remote_tpu(hardware: HardwareFlags) -> bool:
    return hardware.uses_tpu and tpu_address(hardware) != "local"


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


def _has_estimator() -> bool:
    return tf.__version__.startswith("2.15.") and importlib.util.find_spec("tensorflow_estimator") is not None


def _estimator_obstacle(hardware: HardwareFlags) -> str | None:
    if not _has_estimator():
        return "TPUEstimator needs TensorFlow 2.15"
    if "cluster" in os.environ.get("TF_CONFIG", ""):  # even of one worker: the Estimator would act on it by itself
        return "TPUEstimator cannot drive the workers of TF_CONFIG"
    if hardware.uses_tpu:
        return "TPUEstimator takes one length, not buckets" if len(hardware.seq_bucket_lengths or ()) > 1 else None
    several = device_count(hardware) > 1
    return "TPUEstimator drives one device off a TPU" if several and hardware.engine == "auto" else None
