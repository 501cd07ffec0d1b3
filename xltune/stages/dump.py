"""`--do_dump`: logits and the embedding table, from one model."""

import logging

import numpy as np

from xltune.data.cache import Split
from xltune.distillation import dump_files
from xltune.linear.out_of_fold import fold_numbers
from xltune.model.trained import Trained
from xltune.modeling.students.ngram import NGram
from xltune.processors import UserError, files
from xltune.runs.run_folder import RunFolder
from xltune.scoring.held_out import HeldOut
from xltune.stages import Call
from xltune.training.finishing import stored_held_out

log = logging.getLogger("xltune")

_PARTS = 10  # of a run that learnt from all of its rows, one such part is the dump's dev split


def check_dump(call: Call) -> None:
    if not (call.plan.dump.may_dump and call.splits):
        return
    if call.trained and isinstance(call.trained.model.backbone.config, NGram):
        raise UserError("An n-gram student has no embedding table to dump. Use its teacher's folder.")
    if call.training and call.settings.iterating.folds:
        return
    if _is_due(call, call.trained):
        _splits(call, call.trained)


def dump(call: Call, trained: Trained | None) -> None:
    is_wanted = call.plan.dump.may_dump and (call.settings.stages.do_dump or not call.summary.is_unfinished)
    if not (is_wanted and trained and _is_due(call, trained)):
        return
    folder, seed, scorer = call.settings.result_dir, call.settings.training.seed, call.scorer
    (splits, logits), run = _splits(call, trained), RunFolder(call.settings.model_dir)
    stores, is_out_of_fold = {name: split.store for name, split in splits.items()}, bool(logits)
    if "valid" not in stores:
        log.warning("There is no dev data, so the dump has no valid_res.tfrecord.")
    call.summary.wrote("Logits and embeddings", folder)
    made_by = {"teacher": trained.logits_fingerprint, "run_at": dump_files.run_state(run)}
    fingerprint = files.fingerprint(made_by, seed, trained.threshold, _fingerprints(splits))
    if not scorer.workers.highest(not dump_files.is_current(folder, fingerprint)):
        log.info("The dump in %s is up to date", folder)
        return
    for name in reversed(stores):  # dev comes first, while its logits are still remembered
        logits[name] = logits[name] if name in logits else scorer.of_model(trained, stores[name])["logits"]
    if call.is_chief:
        # BERT's default batch of 8 is slow, and would flatter the student that the teacher is compared with.
        backbone = trained.model.backbone
        size = max(32, backbone.defaults["predict_batch_size"])
        timed = scorer.batches(stores.get("valid", stores["train"]), backbone, "predict_batch_size", size)
        facts = made_by | {
            "fingerprint": fingerprint,
            "data": _fingerprints(splits),
            "checkpoint": files.final_path(trained.weights.path),
            "global_step": trained.step,
            "texts_per_second": scorer.texts_per_second(trained, timed),
            "flags": {**call.plan.run_flags, "predict_threshold": trained.threshold},
            "columns": call.texts.columns,
            "held_out": run.record.held_out if run.record else None,
            "valid_is_out_of_fold": is_out_of_fold,
            "ngram_share": run.finished.record.ngram_share if run.finished and run.finished.record else 0.0,
        }
        texts = {name: split.examples for name, split in splits.items() if split.examples}
        dump_files.write_dump(folder, trained, stores, logits, texts=texts, seed=seed, facts=facts)
        log.info("Dumped the logits and embeddings of %s", trained.weights.path)
    scorer.workers.wait()


def _is_due(call: Call, trained: Trained | None) -> bool:
    """A call that only distils keeps the dump that is there, unless its data or its teacher has changed."""
    plan = call.plan.dump
    if plan.always or not trained:
        return True
    manifest = dump_files.read_manifest(call.settings.result_dir)
    dumped = manifest["teacher"], manifest["flags"].get("predict_threshold", 0.0)
    if plan.if_teacher_changed and dumped != (trained.logits_fingerprint, trained.threshold):
        return True
    return plan.if_data_changed and manifest["data"] != _fingerprints(_splits(call, trained)[0])


def _splits(call: Call, trained: Trained | None) -> tuple[dict[str, Split], dict[str, np.ndarray]]:
    """By their names in the dump. The logits of a dev split that the model has learnt are those of its folds."""
    assert call.splits
    train, stored = call.splits.for_training(), stored_held_out(call.settings.model_dir, trained) if trained else {}
    if not call.texts.has("dev") and "train" in stored and stored["train"].data == train.store.fingerprint:
        return _divided(train, stored["train"], call.plan.run_flags.get("seed", 0))
    has_dev = call.settings.stages.do_distill or call.texts.has("dev")
    return {"train": train} | ({"valid": call.splits.dev()} if has_dev else {}), {}


def _divided(train: Split, held: HeldOut, seed: int) -> tuple[dict[str, Split], dict[str, np.ndarray]]:
    assert train.examples
    parts = fold_numbers(train.examples(), _PARTS, seed, tests_all=True)[held.rows]
    is_picked = parts == parts.min()
    is_valid = np.isin(np.arange(len(train.store)), held.rows[is_picked])
    return {"train": train.where(~is_valid), "valid": train.where(is_valid)}, {"valid": held.logits[is_picked]}


def _fingerprints(splits: dict[str, Split]) -> dict[str, str]:
    return {name: split.store.fingerprint for name, split in splits.items()}
