"""The transfer set: the rows that a student learns from, each with the teacher's logits."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from xltune.data import records
from xltune.data.cache import stamp_if_current, write_stamp
from xltune.data.records.tokens import TOKEN_FEATURES, is_real, labels_of, weights_of
from xltune.data.store import Batch, Store
from xltune.distillation.augmentation import variations
from xltune.distillation.dump_files import SPLIT_FILES
from xltune.distillation.shards import read_stamp
from xltune.distillation.teacher import Teacher
from xltune.model.text_model import WORK_A_MINUTE, TextModel
from xltune.processors import UserError, files
from xltune.training.scorer import Scorer

log = logging.getLogger("xltune")
AUGMENTED = "augmented.tf_record"
_ENOUGH_ROWS = 20_000
_MOST_WORK = 2 * WORK_A_MINUTE


def dev_rows(teacher: Teacher) -> Store:
    return Store(_read(teacher.model, [files.join(teacher.folder, SPLIT_FILES["valid"])], []), "the dev split")


def training_rows(teacher: Teacher, shards: Sequence[str]) -> Store:
    """Without any row that has the tokens of a dev row, as unlabelled texts often do."""
    dumped, dev = (
        files.join(teacher.folder, SPLIT_FILES["train"]),
        {ids.tobytes() for ids in dev_rows(teacher).token_ids()},
    )

    def without_dev(batch: Batch) -> Batch:
        rows = zip(batch["input_ids"].astype(np.int32), batch["lengths"], strict=True)
        is_kept = np.array([ids[:length].tobytes() not in dev for ids, length in rows], bool)
        return {name: values[is_kept] for name, values in batch.items()}

    return Store(map(without_dev, _read(teacher.model, [dumped], shards)), "the student's training data")


def labelled_shards(folder: str, teacher: Teacher) -> list[str]:
    names = [name for name in files.names_in(folder) if not name.startswith(".")]
    for name in names:
        if read_stamp(folder, name).get("teacher") != teacher.fingerprint:
            raise UserError(
                f"{files.join(folder, name)} was not labelled by the dumped teacher, or has changed since. "
                "Run --do_dump and --do_label again, or delete the shard."
            )
    return [files.join(folder, name) for name in names]


def affordable_size(teacher: Teacher, real: Store) -> int:
    """The rows to enlarge a transfer set to, if the user does not say. It does not depend on the machine."""
    backbone = teacher.model.backbone
    work = backbone.token_work * backbone.read_lengths(real.lengths).mean()
    return min(_ENOUGH_ROWS, len(real) + int(_MOST_WORK / work), 30 * len(real))


def write_variations(path: str, teacher: Teacher, real: Store, count: int, seed: int, scorer: Scorer) -> None:
    """Has the teacher label that many new rows, unless `path` holds exactly these."""
    fingerprint = files.fingerprint(teacher.fingerprint, real.fingerprint, count, seed)
    if not scorer.workers.highest(stamp_if_current(path, fingerprint) is None):
        return
    model = teacher.model
    log.info("The teacher labels %s variations of the %s texts (--augment_to).", f"{count:,}", f"{len(real):,}")
    made = variations(real, count, model.backbone.tokenizer, teacher.table(), pairs=model.task.pairs, seed=seed)
    store = Store(made, "the variations")
    trained, batches = (
        teacher.needed_for("--augment_to"),
        scorer.batches(store, model.backbone, "predict_batch_size", 32),
    )
    trained.check_finite(
        logits := scorer.outputs(trained.model.network, trained.weights, batches, ("logits",))["logits"]
    )

    def serialized() -> Iterator[bytes]:
        for rows in np.array_split(np.arange(count), -(-count // records.CHUNK)):
            tokens = store.rows(rows, int(store.lengths[rows].max()))
            yield from records.serialize(model.backbone.family.layout.to_record(**tokens) | {"logit": logits[rows]})

    if scorer.workers.is_chief:
        records.write_records(path, serialized())
        write_stamp(path, fingerprint)
    scorer.workers.wait()


def _read(teacher: TextModel, dumped: Sequence[str], shards: Sequence[str]) -> Iterator[Batch]:
    """Only the dump has true labels and weights: whatever else a labelled shard holds is its owner's business."""
    for path in (*dumped, *shards):
        labelled = path in dumped
        features = (*TOKEN_FEATURES, "logit", *(("label_ids", "weight") if labelled else ()))
        for chunk in records.read_chunks(path, features):
            logits = chunk.require("logit").dense()
            batch = teacher.backbone.schema.tokens(chunk) | {
                "logit": logits,
                "label_ids": labels_of(chunk, teacher.task) if labelled else teacher.task.rules.decide(logits),
                "has_label": np.full(len(chunk), labelled, np.float32),
                "weight": weights_of(chunk),
            }
            yield {name: values[is_real(chunk)] for name, values in batch.items()}
