"""`--do_pretrain`: BERT's masked-LM and next-sentence training on the user's own text."""

import dataclasses
import logging
import math
import posixpath
from collections.abc import Iterable, Iterator

import numpy as np

from data import files, pretraining_records, records
from data.batching import SortedBatches, TrainingBatches
from data.cache import content_fingerprint, featurizer_fingerprint, stamp_if_current, write_stamp
from data.masking import Masker
from data.store import Batch, Store
from modeling.checkpoints import Weights
from modeling.configs import BertConfig
from modeling.masked_lm import MaskedLM
from processors import Example, InputError
from xltune.results.scores import write_scores
from xltune.scoring import Evaluation
from xltune.session import Session
from xltune.settings.groups import TrainingFlags
from xltune.settings.parsing import storable
from xltune.settings.recall import worth_storing
from xltune.stages.train import optimizer_for
from xltune.storage.checkpoints import fingerprint_of, save_as, step_of
from xltune.storage.run_folder import RunFolder, RunRecord
from xltune.training.fit import Plan, check_batch, fit
from xltune.training.state import Job, write_checkpoint
from xltune.warm_start import starting_weights

log = logging.getLogger("xltune")
_OUTPUTS = ("loss", "hits", "masks", "next_sentence_loss", "next_sentence_hits", "pairs")
_MOST_HELD_OUT = 1000


def check(session: Session) -> None:
    settings, backbone = session.settings, session.backbone
    if not isinstance(backbone.config, BertConfig):
        raise InputError(f"--do_pretrain is for BERT, and this model is {backbone.title}. Leave it out, or use a BERT.")
    if backbone.schema.segments < 2:
        raise InputError("--do_pretrain needs two segments, but the model's type_vocab_size is 1.")
    if session.folder.checkpoints.steps() and not RunFolder(session.pretrained_dir).record:
        raise InputError(
            f"{session.folder.path} holds a run that was fine-tuned without pretraining. Use a new folder."
        )
    check_batch(
        "pretrain_batch_size",
        settings.pretraining.pretrain_batch_size,
        session.engine,
        settings.control.grad_accum_steps,
    )


def pretrain(session: Session) -> bool:
    """True if the run is finished."""
    settings, backbone, flags = session.settings, session.backbone, session.settings.pretraining
    assert isinstance(backbone.config, BertConfig)
    model, seed, padding = MaskedLM(backbone.config), settings.training.seed, session.padding(backbone)
    folder, origin = RunFolder(session.pretrained_dir), session.origin.weights
    paths, masker = (
        (files.expand(flags.pretrain_records, "--pretrain_records"), None)
        if flags.pretrain_records
        else _make_records(session)
    )
    train, held_out = _split(session, paths, masker)

    size = flags.pretrain_batch_size
    rule = TrainingFlags(
        **{name: backbone.family.defaults[name] for name in ("weight_decay", "adam_epsilon")},
        learning_rate=flags.pretrain_learning_rate,
        train_steps=flags.pretrain_steps,
        warmup_proportion=flags.pretrain_warmup_proportion,
    )
    finish = pretraining_records.finisher(train, padding, masker)
    job = Job(
        model=model,
        optimizer=optimizer_for(rule, backbone.family, len(train)),
        batches=TrainingBatches(train, size=size, seed=seed, padding=padding, finish=finish, by_bucket=True),
        seed=seed,
        accumulation=settings.control.grad_accum_steps,
    )
    own_flags = {
        f"--{name}": value
        for name, value in dataclasses.asdict(flags).items()
        if name not in ("pretrain_records", "pretrain_steps")
    }
    identity = {"training data": train.fingerprint, "model": backbone.describe(), "--seed": seed, **own_flags}
    identity |= {
        "--seq_bucket_lengths": settings.hardware.seq_bucket_lengths,
        "starting weights": fingerprint_of(origin) if origin else "random",
    }
    start, evaluation, results = starting_weights(model.specs, origin, seed), None, {}
    if len(held_out):
        finish = pretraining_records.finisher(held_out, padding, None)
        batches = SortedBatches(
            held_out, size=settings.prediction.eval_batch_size or size, padding=padding, finish=finish
        )
        evaluation = Evaluation(batches, _OUTPUTS, _score)
        results = {f"initial_{name}": value for name, value in session.scorer.scores(model, start, evaluation).items()}
    record = RunRecord(
        model=backbone.describe(),
        flags=storable(worth_storing(settings.given)),
        identity=identity,
        select_metric="masked_lm_loss",
    )
    plan = Plan(
        title="Pretraining", job=job, backbone=backbone, record=record, start=lambda: start, evaluation=evaluation
    )
    finished = fit(plan, folder, settings.control, session.engine, session.scorer)

    weights = folder.selected()
    assert weights
    results |= (session.scorer.scores(model, weights, evaluation) if evaluation else {}) | {
        "global_step": step_of(weights)
    }
    if session.workers.is_chief:
        write_scores(folder.path, results)
        _write_released(folder, model, weights)
    session.results["pretrained"], session.written["Pretrained model"] = results, folder.path
    return finished


def _score(outputs: Batch) -> dict[str, float]:
    total = {key: float(values.sum(dtype=np.float64)) for key, values in outputs.items()}
    masks = max(total["masks"], 1e-30)
    scores = {"masked_lm_loss": total["loss"] / masks, "masked_lm_accuracy": total["hits"] / masks}
    if total["pairs"]:
        scores["next_sentence_loss"] = total["next_sentence_loss"] / total["pairs"]
        scores["next_sentence_accuracy"] = total["next_sentence_hits"] / total["pairs"]
    return scores


def _make_records(session: Session) -> tuple[list[str], Masker]:
    """From the training and unlabelled texts; never from dev or test."""
    settings, featurizer, flags = session.settings, session.backbone.featurizer, session.settings.pretraining
    streams = session.inputs.corpus("train", "unlabeled").splits.values()
    if not streams:
        raise InputError(
            "--do_pretrain has no text. Give --unlabeled_file, --train_file, --task_name or --pretrain_records."
        )

    def examples() -> Iterator[Example]:
        return (example for stream in streams for example in stream())

    length, seed = featurizer.max_seq_length, settings.training.seed
    most = flags.max_predictions_per_seq or math.ceil(length * flags.masked_lm_prob)
    masker = Masker(featurizer.tokenizer, probability=flags.masked_lm_prob, most=most, seed=seed)
    path = posixpath.join(session.pretrained_dir, "pretrain.tf_record")
    fingerprint = files.fingerprint(
        content_fingerprint(examples()), featurizer_fingerprint(featurizer), flags.masked_lm_prob, most, seed
    )
    with session.workers.chief_first():
        if session.workers.is_chief and (settings.data.overwrite_data or not stamp_if_current(path, fingerprint)):
            texts = (text for example in examples() for text in (example.text_a, example.text_b) if text)
            made = pretraining_records.make_records(texts, featurizer.tokenizer, masker, max_length=length, seed=seed)
            log.info("Cached %s pretraining records in %s", f"{records.write_records(path, made):,}", path)
            write_stamp(path, fingerprint)
    return [path], masker


def _split(session: Session, paths: list[str], masker: Masker | None) -> tuple[Store, Store]:
    flags = session.settings.pretraining
    total, most = pretraining_records.survey(paths)
    most = masker.most if masker else flags.max_predictions_per_seq or most
    count = (
        min(_MOST_HELD_OUT, max(total // 10, total > 1)) if flags.num_eval_examples is None else flags.num_eval_examples
    )
    if count >= total:
        raise InputError(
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

    train = Store(
        the_rest(pretraining_records.read_records(paths, session.backbone.schema, most)), "the pretraining records"
    )
    return train, Store(held_out, "the held-out records")


def _write_released(folder: RunFolder, model: MaskedLM, weights: Weights) -> None:
    """`bert_model.ckpt`, as in a released folder: no moments and no step."""
    save_as(
        folder.file("bert_model.ckpt"),
        lambda prefix: write_checkpoint(prefix, {name: weights[name] for name in model.specs}),
    )
