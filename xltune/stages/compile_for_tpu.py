"""`--compile_for_tpu`: says whether a run would fit on a TPU, in place of running it."""

from typing import TYPE_CHECKING, Any

from xltune.settings.groups import HardwareFlags
from xltune.stages import Call
from xltune.training.engines.tpu_slices import GIB, Slice, named_slice
from xltune.training.masked_job import pretraining_job
from xltune.training.model_fn import Compute
from xltune.training.scorer import Evaluation
from xltune.training.state import Job

if TYPE_CHECKING:
    from xltune.training.engines.tpu_memory import Need


def compile_for_tpu(call: Call) -> dict[str, Any]:
    hardware, training, found = call.settings.hardware, call.training, {}
    if call.origin and call.settings.stages.do_pretrain:
        job, evaluation = pretraining_job(call.plan, call.origin, call.texts, call.scorer)
        found["pretraining_memory"] = memory_of(hardware, "Pretraining", job, evaluation)
    if training:
        found["training_memory"] = memory_of(hardware, "Training", training.job(training.all_rows), training.evaluation)
    return found


def memory_of(hardware: HardwareFlags, title: str, job: Job, evaluation: Evaluation | None) -> dict[str, Any]:
    """Prints the memory that a chip needs for the job, and what to change if that is too much. Returns the same."""
    from xltune.training.engines import tpu_memory  # it imports JAX

    tpu, compute = named_slice(str(hardware.compile_for_tpu)), Compute.of(hardware, padded=True)
    need = tpu_memory.training_need(job, compute, tpu)
    print(f"{title} on a {tpu.name} with --grad_accum_steps={job.accumulation} {_verdict(need, tpu)}", flush=True)
    found = {"bytes": need.size, "fits": need.fits, "grad_accum_steps": job.accumulation if need.fits else None}
    if not need.fits:
        if remedy := tpu_memory.fewest_parts_that_fit(job, compute, tpu):
            found["grad_accum_steps"] = remedy[0]
            print(f"With --grad_accum_steps={remedy[0]} it {_verdict(remedy[1], tpu)}", flush=True)
        else:
            half = "" if hardware.use_bfloat16 else "add --use_bfloat16, "
            print(f"No --grad_accum_steps fits. Lower --max_seq_length, {half}or take a smaller model.", flush=True)
    if evaluation:
        longest = next(evaluation.batches.batches(tpu.chips_a_host))
        need = tpu_memory.prediction_need(job.model, longest, compute, tpu, held=tpu_memory.state_bytes(job))
        found |= {"eval_bytes": need.size, "eval_fits": need.fits}
        advice = "" if need.fits else " Lower --eval_batch_size."
        print(f"Scoring a checkpoint {_verdict(need, tpu)}{advice}", flush=True)
    return found


def _verdict(need: "Need", tpu: Slice) -> str:
    size = "more than" if need.size is None else f"{need.size / GIB:.2f} GiB of"
    return f"needs {size} a chip's {tpu.chip_bytes / GIB:.2f} GiB: it {'fits' if need.fits else 'does not fit'}."
