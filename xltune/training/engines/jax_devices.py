"""From the hardware flags to JAX's devices, and the workers that hold them."""

import contextlib
import logging
from typing import Any

import jax

from xltune.data.batching import Share
from xltune.processors import UserError, files
from xltune.settings.groups import HardwareFlags
from xltune.training.engines.devices import no_tpu, reaching_tpu
from xltune.training.engines.jax_internals import gather_from_processes
from xltune.training.workers import Workers, cluster, cluster_size

log = logging.getLogger("xltune")
_CACHE_BYTES = 4 << 30
_SHUTDOWN_SECONDS = 30  # how long a worker that has ended, perhaps with an error, waits for the others


def start(hardware: HardwareFlags) -> str:
    """Starts JAX, with the other hosts if there are any. Returns the platform: cpu, gpu or tpu."""
    if hardware.num_core_per_host and jax.config.jax_num_cpu_devices < 0:
        with contextlib.suppress(RuntimeError):  # JAX has already fixed its devices
            jax.config.update("jax_num_cpu_devices", hardware.num_core_per_host)
    if (cluster_size() > 1 or hardware.num_hosts > 1) and not jax.distributed.is_initialized():
        _join_hosts()
    with reaching_tpu(hardware) if hardware.uses_tpu else contextlib.nullcontext():
        return jax.default_backend()


def open_devices(hardware: HardwareFlags) -> tuple[list[Any], list[Any], Workers]:
    """The devices of all workers, those of this one, and the workers."""
    platform = start(hardware)
    if hardware.uses_tpu and platform != "tpu":
        raise no_tpu(hardware, RuntimeError(f"JAX sees only a {platform.upper()}"))
    _keep_compilations()
    local = jax.local_devices()
    if jax.process_count() > 1:
        workers = Workers(Share(jax.process_index(), jax.process_count()), gather_from_processes)
        counts = workers.highest(len(local)), -workers.highest(-len(local))
        if counts[0] != counts[1]:
            raise UserError(f"The workers have from {counts[1]} to {counts[0]} devices. Give each the same number.")
        return jax.devices(), local, workers
    wanted = hardware.num_core_per_host or (1 if platform == "cpu" else len(local))
    if len(local) < wanted:
        log.warning("--num_core_per_host=%d, but there are %d device(s). Results are the same.", wanted, len(local))
    return local[:wanted], local[:wanted], Workers()


def _join_hosts() -> None:
    """Those of TF_CONFIG, or else those that JAX finds by itself, as on a TPU pod or under Slurm."""
    addresses, index = cluster()
    named: dict[str, Any] = {}
    if len(addresses) > 1:
        named = {"coordinator_address": addresses[0], "num_processes": len(addresses), "process_id": index}
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM and do nothing about it
    log.info("Waiting for the other hosts")
    try:
        jax.distributed.initialize(
            **named,
            cluster_detection_method="deactivate" if named else None,
            shutdown_timeout_seconds=_SHUTDOWN_SECONDS,
        )
    except (RuntimeError, ValueError) as error:
        reason = str(error).strip().split("\n")[0][:200]
        raise UserError(
            f"JAX could not join the other hosts ({reason}). Start xltune in a new process on each host, and name the "
            "hosts in TF_CONFIG unless they are a TPU pod."
        ) from None


def _keep_compilations() -> None:
    """On disk, so that a resumed run does not compile again. A folder that the user chose stays."""
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder() / "jax"))
        if jax.config.jax_compilation_cache_max_size < 0:
            jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
