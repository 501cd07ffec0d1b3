"""`--do_pretrain`: BERT's masked-LM and next-sentence training on the user's own text."""

import logging
import math
import posixpath
from collections.abc import Iterable, Iterator

import numpy as np

from data import pretraining_records, records
from data.batching import SortedBatches, TrainingBatches
from data.cache import content_fingerprint, featurizer_fingerprint, stamp_if_current, write_stamp
from data.masking import Masker
from data.store import Batch, Store
from data.token_records import TokenSchema
from modeling.checkpoints import Weights
from modeling.configs import BertConfig
from modeling.masked_lm import MaskedLM
from processors import Example, UserError, files
from xltune.evaluation.scorer import Evaluation
from xltune.model.warm_start import starting_weights
from xltune.plan.recall import as_identity, run_flags
from xltune.results.scores import write_scores
from xltune.session import Session
from xltune.settings.groups import PretrainingFlags, TrainingFlags
from xltune.stages.train import optimizer_for
from xltune.storage.checkpoints import fingerprint_of, save_as, step_of
from xltune.storage.run_folder import RunFolder, RunRecord
from xltune.training.fit import Plan, check_batch, fit
from xltune.training.state import Job, write_checkpoint

log = logging.getLogger("xltune")
_OUTPUTS = ("loss", "hits", "masks", "next_sentence_loss", "next_sentence_hits", "pairs")
_MOST_HELD_OUT = 1000
_TEXT_SPLITS = ("train", "unlabeled")  # never dev or test
_OWN_FLAGS = {
    "learning_rate": "pretrain_learning_rate",
    "train_batch_size": "pretrain_batch_size",
    "train_steps": "pretrain_steps",
    "warmup_proportion": "pretrain_warmup_proportion",
}


def check(session: Session) -> None:
    settings, backbone = session.settings, session.backbone
    if not isinstance(backbone.config, BertConfig):
        raise UserError(f"--do_pretrain is for BERT, and this model is {backbone.title}. Leave it out, or use a BERT.")
    if backbone.schema.segments < 2:
        raise UserError("--do_pretrain needs two segments, but the model's type_vocab_size is 1.")
    if session.folder.checkpoints.steps() and not RunFolder(settings.pretrained_dir).record:
        raise UserError(f"{session.folder.path} holds a run that was fine-tuned without pretraining. Use a new folder.")
    flags = settings.pretraining
    if not flags.pretrain_records and not session.inputs.corpus(*_TEXT_SPLITS).splits:
        raise UserError(
            "--do_pretrain has no text. Give --unlabeled_file, --train_file, --task_name or --pretrain_records."
        )
    if not session.training and (idle := [name for name in _OWN_FLAGS if name in settings.given]):
        given = ", ".join(f"--{name}" for name in idle)
        own = ", ".join(f"--{_OWN_FLAGS[name]}" for name in idle)
        log.warning("%s: no effect on pretraining, which has %s.", given, own)
    check_batch("pretrain_batch_size", flags.pretrain_batch_size, session.engine, settings.control.grad_accum_steps)


def pretrain(session: Session) -> bool:
    """True if the run is finished."""
    settings, backbone, origin = session.settings, session.backbone, session.origin.weights
    assert isinstance(backbone.config, BertConfig)
    model, flags, seed = MaskedLM(backbone.config), settings.pretraining, settings.training.seed
    if flags.pretrain_records:
        paths, masker = files.expand(flags.pretrain_records, "--pretrain_records"), None
    else:
        paths, masker = _make_records(session)
    train, held_out = _split(paths, backbone.schema, flags, masker)
    identity = {
        "training data": train.fingerprint,
        "model": backbone.describe(),
        "starting weights": fingerprint_of(origin) if origin else "random",
        "--seed": seed,
        "--seq_bucket_lengths": settings.hardware.seq_bucket_lengths,
        **as_identity(flags, without=("pretrain_records", "pretrain_steps")),
    }
    record = RunRecord(
        model=backbone.describe(), flags=run_flags(settings.given), identity=identity, select_metric="masked_lm_loss"
    )
    folder, start = RunFolder(settings.pretrained_dir), starting_weights(model.specs, origin, seed)
    job, evaluation = _job(session, model, train, masker), _evaluation(session, held_out)

    def scores(weights: Weights) -> dict[str, float]:
        return session.scorer.scores(model, weights, evaluation) if evaluation else {}

    results = {f"initial_{name}": value for name, value in scores(start).items()}
    plan = Plan(
        title="Pretraining", job=job, backbone=backbone, record=record, start=lambda: start, evaluation=evaluation
    )
    finished = fit(plan, folder, settings.control, session.engine, session.scorer)

    weights = folder.selected()
    assert weights
    results |= scores(weights) | {"global_step": step_of(weights)}
    if session.workers.is_chief:
        write_scores(folder.path, results)
        _write_released(folder, model, weights)
    session.results["pretrained"], session.written["Pretrained model"] = results, folder.path
    return finished


def _job(session: Session, model: MaskedLM, train: Store, masker: Masker | None) -> Job:
    settings, family, padding = session.settings, session.backbone.family, session.padding(session.backbone)
    flags, seed = settings.pretraining, settings.training.seed
    rule = TrainingFlags(
        **{name: family.defaults[name] for name in ("weight_decay", "adam_epsilon", "lr_layer_decay_mode")},
        learning_rate=flags.pretrain_learning_rate,
        train_steps=flags.pretrain_steps,
        warmup_proportion=flags.pretrain_warmup_proportion,
    )
    size, finish = flags.pretrain_batch_size, pretraining_records.finisher(train, padding, masker)
    return Job(
        model=model,
        optimizer=optimizer_for(rule, family, len(train)),
        batches=TrainingBatches(train, size=size, seed=seed, padding=padding, finish=finish, by_bucket=True),
        seed=seed,
        accumulation=settings.control.grad_accum_steps,
    )


def _evaluation(session: Session, held_out: Store) -> Evaluation | None:
    """Held-out records keep their masks, so that scores before and after can be compared."""
    if not len(held_out):
        return None
    settings, padding = session.settings, session.padding(session.backbone)
    size = settings.prediction.eval_batch_size or settings.pretraining.pretrain_batch_size
    finish = pretraining_records.finisher(held_out, padding, None)
    return Evaluation(SortedBatches(held_out, size=size, padding=padding, finish=finish), _OUTPUTS, _score)


def _score(outputs: Batch) -> dict[str, float]:
    total = {key: float(values.sum(dtype=np.float64)) for key, values in outputs.items()}
    masks = max(total["masks"], 1e-30)
    scores = {"masked_lm_loss": total["loss"] / masks, "masked_lm_accuracy": total["hits"] / masks}
    if total["pairs"]:
        scores["next_sentence_loss"] = total["next_sentence_loss"] / total["pairs"]
        scores["next_sentence_accuracy"] = total["next_sentence_hits"] / total["pairs"]
    return scores


def _make_records(session: Session) -> tuple[list[str], Masker]:
    settings, featurizer, flags = session.settings, session.backbone.featurizer, session.settings.pretraining
    streams = session.inputs.corpus(*_TEXT_SPLITS).splits.values()

    def examples() -> Iterator[Example]:
        return (example for stream in streams for example in stream())

    length, seed = featurizer.max_seq_length, settings.training.seed
    most = flags.max_predictions_per_seq or math.ceil(length * flags.masked_lm_prob)
    masker = Masker(featurizer.tokenizer, probability=flags.masked_lm_prob, most=most, seed=seed)
    path = posixpath.join(settings.pretrained_dir, "pretrain.tf_record")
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


def _write_released(folder: RunFolder, model: MaskedLM, weights: Weights) -> None:
    """`bert_model.ckpt`, as in a released folder: no moments and no step."""
    save_as(
        folder.file("bert_model.ckpt"),
        lambda prefix: write_checkpoint(prefix, {name: weights[name] for name in model.specs}),
    )
