"""`--do_dump`: logits and the embedding table, from one checkpoint."""

import logging

from data.batching import SortedBatches
from data.cache import featurizer_fingerprint
from data.store import Store
from modeling.checkpoints import Weights
from processors import files
from xltune.evaluation.scorer import texts_per_second
from xltune.model.text_model import TextModel
from xltune.plan.recall import run_flags, with_threshold
from xltune.results import dump as dumps
from xltune.session import Session
from xltune.stages.evaluate import finite_outputs, leak_notes
from xltune.storage.checkpoints import fingerprint_of, step_of

log = logging.getLogger("xltune")
DUMP_FLAGS = ("predict_ckpt", "train_file", "train_records", "dev_file", "dev_records", "valid_fraction", "data_dir")


def teacher_fingerprint(model: TextModel, weights: Weights) -> str:
    """Stands for all that decides a text's logits."""
    description = model.describe()
    featurizer = featurizer_fingerprint(model.backbone.featurizer)
    return files.fingerprint(fingerprint_of(weights), featurizer, description["config"], model.task.labels)


def needs_dump(session: Session) -> bool:
    """Whether distillation must first dump a teacher: the dump is missing, or is of other weights or data."""
    settings, manifest = session.settings, dumps.read_manifest(session.settings.result_dir)
    if settings.stages.do_train:
        return True
    if manifest is None:
        return bool(session.folder.checkpoints.steps()) or settings.model.names_model
    if may_dump_again(session) and set(DUMP_FLAGS) & set(settings.given):
        if manifest["data"] != _fingerprints(stores_to_dump(session)):
            return True
        if settings.prediction.predict_ckpt:
            return manifest["teacher"] != teacher_fingerprint(session.model, session.weights)
    if settings.stages.do_label:  # the shards and the dump must come from one teacher
        chooses = settings.stages.do_eval and settings.prediction.eval_all_ckpt
        return chooses or manifest["teacher"] != teacher_fingerprint(session.model, session.weights)
    return not settings.folders.result_dir and dumps.lags_behind(manifest, session.folder)


def may_dump_again(session: Session) -> bool:
    """Whether there is a teacher, and the result folder is its own."""
    settings = session.settings
    return (
        bool(session.folder.checkpoints.steps() or settings.prediction.predict_ckpt) and not settings.folders.result_dir
    )


def stores_to_dump(session: Session) -> dict[str, Store]:
    train = {"train": session.splits.train.store}
    return train | ({"valid": session.splits.dev.store} if session.inputs.has("dev") else {})


def dump(session: Session, weights: Weights) -> None:
    settings, model, stores = session.settings, session.model, stores_to_dump(session)
    folder, seed, record = settings.result_dir, settings.training.seed, session.folder.record
    if "valid" not in stores:
        log.warning("There is no dev data, so the dump has no valid_res.tfrecord.")
    notes = leak_notes(session) if "valid" in stores else []
    for note in [] if settings.stages.do_eval else notes:
        log.warning(note)
    made_by = {"teacher": teacher_fingerprint(model, weights), "run_at": dumps.run_state(session.folder)}
    threshold = settings.prediction.predict_threshold
    fingerprint = files.fingerprint(made_by, seed, threshold, _fingerprints(stores))
    session.written["Logits and embeddings"] = folder
    if not session.workers.highest(not dumps.is_current(folder, fingerprint)):
        log.info("The dump in %s is up to date", folder)
        return
    logits = {
        name: finite_outputs(session, model, weights, session.sorted_batches(store, "predict_batch_size"))["logits"]
        for name, store in reversed(stores.items())  # dev first, while its logits are still remembered
    }
    if session.workers.is_chief:
        facts = made_by | {
            "fingerprint": fingerprint,
            "data": _fingerprints(stores),
            "checkpoint": weights.path,
            "global_step": step_of(weights),
            "texts_per_second": _speed(session, weights, stores.get("valid", stores["train"])),
            "flags": with_threshold(record.flags if record else run_flags(settings.given), settings),
            "columns": session.inputs.columns,
            "held_out": record.held_out if record else None,
            "notes": notes,
        }
        dumps.write_dump(folder, model, weights[model.network.lookup_table], stores, logits, seed=seed, facts=facts)
        log.info("Dumped the logits and embeddings of %s", weights.path)
    session.workers.wait()


def _fingerprints(stores: dict[str, Store]) -> dict[str, str]:
    return {name: store.fingerprint for name, store in stores.items()}


def _speed(session: Session, weights: Weights, store: Store) -> float:
    """BERT's default batch of 8 is slow, and would flatter the student that the teacher is compared with."""
    size = session.settings.prediction.predict_batch_size or max(32, session.backbone.defaults["predict_batch_size"])
    batches = SortedBatches(store, size=size, padding=session.padding(session.backbone))
    return texts_per_second(session.engine, session.model.network, weights, batches)
