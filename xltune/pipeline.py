"""The stages, in order."""

import contextlib
import re
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from processors import UserError, files
from xltune.engines.choice import open_engine
from xltune.session import Session
from xltune.settings.parsing import Settings
from xltune.stages.checks import check_inputs
from xltune.stages.distill import distill
from xltune.stages.dump import dump, needs_dump
from xltune.stages.evaluate import evaluate
from xltune.stages.export import export
from xltune.stages.label import label
from xltune.stages.predict import predict
from xltune.stages.pretrain import pretrain
from xltune.stages.report import report, summarise
from xltune.stages.train import train
from xltune.storage.run_folder import LOCK, locked
from xltune.workers import cluster_size


def run_stages(settings: Settings) -> dict[str, Any]:
    began = time.monotonic()
    with _plain_failures(), _opened(settings) as session:
        check_inputs(session)
        _run(session)
        session.workers.wait()
        summarise(session, time.monotonic() - began)
        return session.results


def _run(session: Session) -> None:
    stages = session.settings.stages
    if stages.do_pretrain and not pretrain(session):
        return
    finished = train(session) if stages.do_train else True
    scored = evaluate(session) if stages.do_eval else None
    if stages.do_predict:
        predict(session)
    if stages.do_dump or (stages.do_distill and finished and needs_dump(session)):
        dump(session, scored.weights if scored else session.weights)
    if stages.do_label and finished:
        label(session, scored.weights if scored else session.weights)
    if stages.do_distill and finished:
        distill(session)
    if stages.do_export:
        export(session)
    if scored:
        report(session, scored)


@contextlib.contextmanager
def _opened(settings: Settings) -> Iterator[Session]:
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(contextlib.closing(open_engine(settings.hardware, settings.model_dir)))
        trains = settings.stages.do_train or settings.stages.do_pretrain
        if (trains and "[" in settings.model_dir) or (settings.stages.do_distill and "[" in settings.output_dir):
            raise UserError("TensorFlow takes a [ in a checkpoint's path for a pattern. Use a folder without one.")
        with engine.workers.chief_first():
            for folder in files.distinct([settings.output_dir, *[settings.model_dir] * trains]):
                stack.enter_context(locked(folder) if engine.workers.is_chief else _shared(folder))
        yield Session(settings, engine)


def _shared(folder: str) -> contextlib.AbstractContextManager:
    if not files.is_remote(folder) and not files.exists(f"{folder}/{LOCK}"):
        raise UserError(
            f"This worker does not see the chief's {folder}. All workers need one folder on shared storage."
        )
    return contextlib.nullcontext()


@contextlib.contextmanager
def _plain_failures() -> Iterator[None]:
    """Failures of the machine, which the user can act on, as one message each."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError):
        raise UserError(
            "Out of memory. Raise --grad_accum_steps, which keeps the batch and the result, or lower --max_seq_length. "
            "Outside training, lower --eval_batch_size or --predict_batch_size."
        ) from None
    except tf.errors.OpError as error:
        reason = error.message.strip().split("\n")[0][:300]
        if cluster_size() > 1 and re.search(r"(?i)collective|coordination", error.message):
            raise UserError(
                "A worker was lost: see the others' logs. Start all workers again to go on from the last checkpoint."
            ) from None
        if isinstance(error, tf.errors.PermissionDeniedError | tf.errors.UnimplementedError) and "ile" in reason:
            raise UserError(f"A file cannot be reached: {reason}") from None
        raise
