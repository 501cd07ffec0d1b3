"""`--do_dump`: logits and the embedding table, from one checkpoint."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xltune.data.cache import Split
from xltune.data.store import Store
from xltune.distillation import dump_files as dumps
from xltune.model.trained import Trained
from xltune.modeling.students.ngram import NGram
from xltune.processors import UserError, files
from xltune.processors.corpus import Stream
from xltune.runs.plan.call_plan import Plan
from xltune.runs.plan.when_to_dump import DumpPlan
from xltune.runs.run_folder import RunFolder
from xltune.training.scorer import Scorer
from xltune.training.splits import Splits

log = logging.getLogger("xltune")


@dataclass(frozen=True)
class DumpData:
    train: Split
    dev: Split | None
    columns: Mapping[str, Any]

    @property
    def stores(self) -> dict[str, Store]:
        """By their names in the dump."""
        return {"train": self.train.store} | ({"valid": self.dev.store} if self.dev else {})

    @property
    def texts(self) -> dict[str, Stream]:
        splits = {"train": self.train, "valid": self.dev}
        return {name: split.examples for name, split in splits.items() if split and split.examples}

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: store.fingerprint for name, store in self.stores.items()}


def prepare_dump(
    plan: DumpPlan, folder: str, splits: Splits, trained: Trained | None, *, needs_dev: bool
) -> DumpData | None:
    """None if the dump in the folder will do."""

    def opened(with_dev: bool) -> DumpData:
        train = splits.for_training()
        return DumpData(train, splits.dev() if with_dev or splits.texts.has("dev") else None, splits.texts.columns)

    if trained and isinstance(trained.model.backbone.config, NGram):
        raise UserError("An n-gram student has no embedding table to dump. Use its teacher's folder.")
    if not plan.always:
        manifest = dumps.read_manifest(folder)
        other_data = plan.if_data_changed and manifest["data"] != opened(False).fingerprints
        dumped = manifest["teacher"], manifest["flags"].get("predict_threshold", 0.0)
        if not (
            other_data or (plan.if_teacher_changed and trained and dumped != (trained.fingerprint, trained.threshold))
        ):
            return None
    return opened(needs_dev)


def dump(plan: Plan, trained: Trained, data: DumpData, scorer: Scorer, run: RunFolder, notes: list[str]) -> None:
    model, stores, folder, seed = trained.model, data.stores, plan.settings.result_dir, plan.settings.training.seed
    if "valid" not in stores:
        log.warning("There is no dev data, so the dump has no valid_res.tfrecord.")
    made_by = {"teacher": trained.fingerprint, "run_at": dumps.run_state(run)}
    fingerprint = files.fingerprint(made_by, seed, trained.threshold, data.fingerprints)
    if not scorer.workers.highest(not dumps.is_current(folder, fingerprint)):
        log.info("The dump in %s is up to date", folder)
        return
    # Dev comes first, while its logits are still remembered.
    logits = {name: scorer.logits(trained, store) for name, store in reversed(stores.items())}
    if scorer.workers.is_chief:
        # BERT's default batch of 8 is slow, and would flatter the student that the teacher is compared with.
        size = max(32, model.backbone.defaults["predict_batch_size"])
        timed = scorer.batches(stores.get("valid", stores["train"]), model.backbone, "predict_batch_size", size)
        facts = made_by | {
            "fingerprint": fingerprint,
            "data": data.fingerprints,
            "checkpoint": files.final_path(trained.weights.path),
            "global_step": trained.step,
            "texts_per_second": scorer.texts_per_second(trained, timed),
            "flags": {**plan.run_flags, "predict_threshold": trained.threshold},
            "columns": data.columns,
            "held_out": run.record.held_out if run.record else None,
            "notes": notes,
        }
        dumps.write_dump(folder, trained, stores, logits, texts=data.texts, seed=seed, facts=facts)
        log.info("Dumped the logits and embeddings of %s", trained.weights.path)
    scorer.workers.wait()
