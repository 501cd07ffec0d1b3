"""The job of `--do_pretrain`: masked records from the user's texts, and the part of them that is held out."""

import logging
import math
from collections.abc import Iterable, Iterator

import numpy as np

from xltune.data import records
from xltune.data.cache import content_fingerprint, featurizer_fingerprint, stamp_if_current, write_stamp
from xltune.data.masking import Masker
from xltune.data.records import masked as pretraining_records
from xltune.data.records.tokens import TokenSchema
from xltune.data.store import Batch, Store
from xltune.model.opening import Origin
from xltune.model.text_model import Backbone
from xltune.processors import Example, UserError, files
from xltune.runs.plan.call_plan import Plan
from xltune.runs.texts import Texts
from xltune.settings.groups import PretrainingFlags
from xltune.settings.parsing import Settings
from xltune.training.job import build_job
from xltune.training.scorer import Evaluation, Scorer
from xltune.training.state import Job
from xltune.training.workers import Workers

log = logging.getLogger("xltune")
_OUTPUTS = ("loss", "hits", "masks", "next_sentence_loss", "next_sentence_hits", "pairs")
_MOST_HELD_OUT = 1000
TEXT_SPLITS = ("train", "unlabeled")  # never dev or test


def pretraining_job(plan: Plan, origin: Origin, texts: Texts, scorer: Scorer) -> tuple[Job, Evaluation | None]:
    """The job, and the held-out records that score it."""
    settings, backbone = plan.settings, origin.backbone.without_windows()
    model, flags = backbone.masked_lm(), settings.pretraining
    if flags.pretrain_records:
        paths, masker = files.expand(flags.pretrain_records, "--pretrain_records"), None
    else:
        paths, masker = _make_records(settings, backbone, texts, scorer.workers)
    train, held_out = _split(paths, backbone.schema, flags, masker)
    padding, evaluation = scorer.padding(backbone), None
    job = build_job(
        model,
        train,
        plan.pretraining,
        backbone=backbone,
        padding=padding,
        accumulation=settings.control.grad_accum_steps,
        finish=pretraining_records.finisher(train, padding, masker),
        by_bucket=True,
    )
    if len(held_out):  # these records keep their masks, so that scores before and after can be compared
        finish = pretraining_records.finisher(held_out, padding, None)
        batches = scorer.batches(held_out, backbone, "eval_batch_size", flags.pretrain_batch_size, finish)
        evaluation = Evaluation(batches, _OUTPUTS, _score)
    return job, evaluation


def _score(outputs: Batch) -> dict[str, float]:
    total = {key: float(values.sum(dtype=np.float64)) for key, values in outputs.items()}
    masks = max(total["masks"], 1e-30)
    scores = {"masked_lm_loss": total["loss"] / masks, "masked_lm_accuracy": total["hits"] / masks}
    if total["pairs"]:
        scores["next_sentence_loss"] = total["next_sentence_loss"] / total["pairs"]
        scores["next_sentence_accuracy"] = total["next_sentence_hits"] / total["pairs"]
    return scores


def _make_records(settings: Settings, backbone: Backbone, source: Texts, workers: Workers) -> tuple[list[str], Masker]:
    featurizer, flags = backbone.featurizer, settings.pretraining
    streams = source.corpus(*TEXT_SPLITS).splits.values()

    def examples() -> Iterator[Example]:
        return (example for stream in streams for example in stream())

    length, seed = featurizer.max_seq_length, settings.training.seed
    most = flags.max_predictions_per_seq or math.ceil(length * flags.masked_lm_prob)
    masker = Masker(featurizer.tokenizer, probability=flags.masked_lm_prob, most=most, seed=seed)
    path = files.join(settings.pretrained_dir, "pretrain.tf_record")
    fingerprint = files.fingerprint(
        content_fingerprint(examples()), featurizer_fingerprint(featurizer), flags.masked_lm_prob, most, seed
    )
    with workers.chief_first():
        if workers.is_chief and (settings.data.overwrite_data or not stamp_if_current(path, fingerprint)):
            texts = (text for example in examples() for text in (example.text_a, example.text_b) if text)
            pairs = backbone.masked_lm().config.predicts_next_sentence
            made = pretraining_records.make_records(
                texts, featurizer.tokenizer, masker, max_length=length, seed=seed, pairs=pairs
            )
            log.info("Cached %s pretraining records in %s", f"{records.write_records(path, made):,}", path)
            write_stamp(path, fingerprint)
    return [path], masker


def _split(
    paths: list[str], schema: TokenSchema, flags: PretrainingFlags, masker: Masker | None
) -> tuple[Store, Store]:
    total, most = pretraining_records.survey(paths)
    most = masker.most if masker else flags.max_predictions_per_seq or most
    count = flags.num_eval_examples
    if count is None:
        count = min(_MOST_HELD_OUT, max(total // 10, total > 1))
    if count >= total:
        raise UserError(
            f"There are {total} pretraining records, and --num_eval_examples={count} leaves none to train on."
        )
    picked, held_out = np.array(sorted(records.evenly_spaced(count, total)), int), []

    def the_rest(chunks: Iterable[Batch]) -> Iterator[Batch]:
        done = 0
        for chunk in chunks:
            held = np.isin(done + np.arange(len(chunk["lengths"])), picked)
            held_out.append({name: values[held] for name, values in chunk.items()})
            yield {name: values[~held] for name, values in chunk.items()}
            done += len(held)

    train = Store(the_rest(pretraining_records.read_records(paths, schema, most)), "the pretraining records")
    return train, Store(held_out, "the held-out records")
