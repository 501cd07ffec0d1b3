"""`--do_dump`: logits and the embedding table, from one checkpoint."""

import logging

from data import files
from data.cache import featurizer_fingerprint
from modeling.checkpoints import Weights
from xltune.origins import names_model
from xltune.results import dump as dumps
from xltune.scoring import texts_per_second
from xltune.session import Session
from xltune.stages.evaluate import check_finite
from xltune.storage.checkpoints import fingerprint_of, step_of
from xltune.text_model import TextModel

log = logging.getLogger("xltune")


def teacher_fingerprint(model: TextModel, weights: Weights) -> str:
    """Stands for all that decides a text's logits."""
    description = model.describe()
    featurizer = featurizer_fingerprint(model.backbone.featurizer)
    return files.fingerprint(fingerprint_of(weights), featurizer, description["config"], model.task.labels)


def needs_dump(session: Session) -> bool:
    """Whether distillation must first dump a teacher: the result folder is empty, or lags behind the run."""
    settings, manifest = session.settings, dumps.read_manifest(session.settings.result_dir)
    if manifest is None:
        return settings.stages.do_train or bool(session.folder.checkpoints.steps()) or names_model(settings.model)
    if settings.stages.do_train or settings.stages.do_label:
        return True
    steps = session.folder.checkpoints.steps()
    return (
        bool(steps)
        and not settings.folders.result_dir
        and manifest["run_at"] != fingerprint_of(session.folder.checkpoints.read(steps[-1]))
    )


def dump(session: Session, weights: Weights) -> None:
    settings, model, folder, record = (
        session.settings,
        session.model,
        session.settings.result_dir,
        session.folder.record,
    )
    stores = {"train": session.splits.train.store}
    if session.inputs.has("dev"):
        stores["valid"] = session.splits.dev.store
    else:
        log.warning("There is no dev data, so the dump has no valid_res.tfrecord.")
    teacher, newest = teacher_fingerprint(model, weights), session.folder.checkpoints.newest()
    run_at = newest and fingerprint_of(newest)
    fingerprint = files.fingerprint(
        teacher, run_at, settings.training.seed, [store.fingerprint for store in stores.values()]
    )
    session.written["Logits and embeddings"] = folder
    if not session.workers.highest(not dumps.is_current(folder, fingerprint)):
        log.info("The dump in %s is up to date", folder)
        return
    logits = {}
    for name, store in reversed(stores.items()):  # dev first, while its logits are still remembered
        batches = session.sorted_batches(store, "predict_batch_size")
        logits[name] = session.scorer.outputs(model.network, weights, batches, ("logits", "loss"))["logits"]
        check_finite(logits[name], weights)
    if session.workers.is_chief:
        timed = session.sorted_batches(stores.get("valid", stores["train"]), "predict_batch_size")
        facts = {
            "fingerprint": fingerprint,
            "teacher": teacher,
            "run_at": run_at,
            "checkpoint": weights.path,
            "global_step": step_of(weights),
            "texts_per_second": texts_per_second(session.engine, model.network, weights, timed),
            "flags": record.flags if record else {},
            "columns": session.inputs.columns,
        }
        dumps.write_dump(
            folder, model, weights[model.network.lookup_table], stores, logits, seed=settings.training.seed, facts=facts
        )
        log.info("Dumped the logits and embeddings of %s", weights.path)
    session.workers.wait()
