"""`--do_pretrain`: BERT's masked-LM and next-sentence training on the user's own text."""

from xltune.model.opening import Origin
from xltune.model.warm_start import starting_weights
from xltune.modeling.checkpoints import Weights
from xltune.modeling.checkpoints.tf1 import write_checkpoint
from xltune.processors import UserError
from xltune.runs.plan.recall import run_flags
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord
from xltune.runs.saved_steps import fingerprint_of, save_as, step_of
from xltune.runs.score_files import write_scores
from xltune.stages import Call
from xltune.training.fit import Run, fit
from xltune.training.job import as_identity, check_batch
from xltune.training.masked_job import TEXT_SPLITS, pretraining_job


def check_pretrain(call: Call) -> None:
    settings, texts, engine = call.settings, call.texts, call.engine
    if not (settings.stages.do_pretrain and call.origin):
        return
    call.origin.backbone.masked_lm()  # which refuses a model that cannot have that head
    flags = settings.pretraining
    if not flags.pretrain_records and not texts.corpus(*TEXT_SPLITS).splits:
        raise UserError(
            "--do_pretrain has no text. Give --unlabeled_file, --train_file, --task_name or --pretrain_records."
        )
    check_batch("pretrain_batch_size", flags.pretrain_batch_size, engine, settings.control.grad_accum_steps)


def pretrain(call: Call) -> Origin | None:
    """What fine-tuning starts from."""
    plan, origin, texts, engine, scorer = call.plan, call.origin, call.texts, call.engine, call.scorer
    if not (origin and plan.settings.stages.do_pretrain):
        return origin
    settings, backbone = plan.settings, origin.backbone.without_windows()  # pretraining splits long texts itself
    model, flags, seed = backbone.masked_lm(), settings.pretraining, settings.training.seed
    job, evaluation = pretraining_job(plan, origin, texts, scorer)
    identity = {
        "training data": job.batches.store.fingerprint,
        "model": backbone.describe(),
        "starting weights": fingerprint_of(origin.weights) if origin.weights else "random",
        "--seed": seed,
        "--seq_bucket_lengths": settings.hardware.seq_bucket_lengths,
        **as_identity(flags, without=("pretrain_records", "pretrain_steps")),
    }
    record = RunRecord(
        model=backbone.describe(),
        hub=origin.hub,
        flags=run_flags(settings.given),
        identity=identity,
        select_metric="masked_lm_loss",
    )
    folder, start = RunFolder(settings.pretrained_dir), starting_weights(model.specs, origin.weights, seed)

    def scores(weights: Weights) -> dict[str, float]:
        return scorer.scores(model, weights, evaluation) if evaluation else {}

    results = {f"initial_{name}": value for name, value in scores(start).items()}
    run = Run("Pretraining", job, backbone, record, lambda: start, evaluation)
    call.summary.is_unfinished = not fit(run, folder, settings.control, engine, scorer)

    weights = folder.selected()
    assert weights
    results |= scores(weights) | {"global_step": step_of(weights)}
    if scorer.workers.is_chief:
        write_scores(folder.path, results)
        released = {name: weights[name] for name in model.specs}  # as in a released folder: no moments and no step
        save_as(folder.file("bert_model.ckpt"), lambda prefix: write_checkpoint(prefix, released))
    names = [name for name in ("masked_lm_loss", "masked_lm_accuracy") if name in results]
    changes = ", ".join(f"{name} {results[f'initial_{name}']:.4f} to {results[name]:.4f}" for name in names)
    call.summary.lines += [f"Pretraining: {changes}"] if changes else []
    call.summary.results["pretrained"] = results
    call.summary.wrote("Pretrained model", folder.path, of_model=False)
    return Origin(origin.backbone, weights, hub=origin.hub)
