"""`--do_train`: fine-tuning."""

import dataclasses
import logging

import numpy as np

from xltune.linear.solver import Labelled
from xltune.model.legibility import vocabulary_warnings
from xltune.model.model_folder import as_trained
from xltune.model.opening import Origin
from xltune.model.selection import own_checkpoint
from xltune.model.trained import Trained
from xltune.modeling.checkpoints import Weights
from xltune.processors import UserError, data_warnings, files, first_examples
from xltune.processors.corpus import RowFacts
from xltune.runs.plan.known_task import check_trainable
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord, read_record
from xltune.runs.saved_steps import fingerprint_of
from xltune.runs.trained_rows import read_trained_rows, write_trained_rows
from xltune.settings.metric_names import checked_metric
from xltune.stages import Call
from xltune.training import further_rows
from xltune.training.evaluation import evaluation_of
from xltune.training.fine_tuning import FineTuning
from xltune.training.fit import Run, fit
from xltune.training.further_rows import FurtherRows, TargetRows
from xltune.training.job import check_batch
from xltune.training.weighting import example_weights

log = logging.getLogger("xltune")


def prepare_training(call: Call) -> FineTuning | None:
    settings, model, splits, flags = call.settings, call.model, call.splits, call.plan.fine_tuning
    if not (settings.stages.do_train and model and splits):
        return None
    if model.backbone.is_student:
        raise UserError(
            "--do_train is for BERT and XLNet and their relatives. "
            "A student is trained by --do_distill, in its teacher's folder."
        )
    control, task = settings.control, model.task
    check_batch("train_batch_size", flags.train_batch_size or 1, call.engine, control.grad_accum_steps)
    check_trainable(task)
    metric, split = checked_metric(control.select_metric, task), splits.for_training()
    columns = split.store.columns()
    if flags.contrastive and (task.rules.classes(columns["label_ids"]) is None or not settings.calibrates):
        raise UserError("--contrastive needs one class for each row, and --calibrate. Add that, or leave it out.")
    weights = example_weights(columns, task, balanced=bool(flags.class_weights))
    _, scale, offset = task.rules.standardised(columns["label_ids"])
    if flags.probe_rows and (scale, offset) != (1, 0):
        model = dataclasses.replace(model, head=dataclasses.replace(model.head, scale=scale, offsets=(offset,)))
    if settings.calibrates and metric != "eval_loss":
        model = dataclasses.replace(model, task=dataclasses.replace(task, metric=metric))
    evaluation = None
    if control.judges_checkpoints or (splits.texts.has("dev") and (settings.stages.do_eval or settings.calibrates)):
        evaluation = evaluation_of(model, splits.dev().store, settings.prediction.predict_threshold, call.scorer)
    training = FineTuning(
        model=model,
        flags=flags,
        split=split,
        labelled=Labelled(model.task, columns["label_ids"], weights),
        evaluation=evaluation,
        select_metric=metric,
        accumulation=control.grad_accum_steps,
        scorer=call.scorer,
        vectors=call.vectors,
    )
    if call.texts.further:
        training = _with_further_targets(call, training)
    training.job(training.all_rows)  # refuses rows that fit no bucket
    return training


def _with_further_targets(call: Call, training: FineTuning) -> FineTuning:
    assert call.splits and training.split.examples
    split, dev = training.split, None if call.settings.iterating.folds else call.splits.dev_with_unknown()
    rows = split.store.sampled_rows(training.flags.probe_rows or further_rows.MOST_ROWS, training.flags.seed)
    further = FurtherRows.of(call.texts, split, dev, rows, training.model.backbone.featurizer)
    if not training.flags.learning_rate:
        return dataclasses.replace(training, further=further)
    labels = [
        dataclasses.replace(one, text_a="", row=RowFacts(further=one.row.further)) for one in training.split.examples()
    ]
    losses = [TargetRows.among(labels, *one) for one in enumerate(call.texts.further)]
    return dataclasses.replace(training, further=further, further_losses=[one for one in losses if len(one.rows)])


def train(call: Call, origin: Origin | None) -> Trained | None:
    """The checkpoint that the run is set up to use. If the call does not train, the model that it opened."""
    if not (origin and (training := call.training) and (splits := call.splits)):
        return call.trained
    settings, model, folder = call.settings, training.model, RunFolder(call.settings.model_dir)
    identity, earlier = training.identity(), folder.record
    if settings.model.names_model or not earlier:
        identity["starting weights"] = fingerprint_of(origin.weights) if origin.weights else "random"
    record = RunRecord(
        model=model.describe(),
        hub=origin.hub,
        flags=dict(call.plan.run_flags),
        columns=call.texts.columns,
        held_out=call.texts.held_out or (earlier.held_out if earlier else None),
        identity=identity,
        select_metric=training.select_metric,
    )

    def start() -> Weights:
        _warn(call, training, origin)
        return training.start(origin, training.all_rows)

    def write_rows() -> None:
        if not earlier or read_trained_rows(folder.path) is None:
            write_trained_rows(folder.path, splits.trained_rows)

    run = Run(
        "Training", training.job(training.all_rows), model.backbone, record, start, training.evaluation, write_rows
    )
    call.summary.is_unfinished = not fit(run, folder, settings.control, call.engine, call.scorer)
    call.summary.wrote("Checkpoints", settings.model_dir, of_model=False)
    assert folder.record
    checkpoint = Origin(model.backbone, own_checkpoint(call.plan.selection), record=RunRecord(model=record.model))
    trained = as_trained(model, checkpoint, settings.prediction.predict_threshold)
    is_best_of_several = settings.control.selects_best and len(folder.record.history) > 1
    return dataclasses.replace(trained, chosen_on=folder.record.dev_fingerprint if is_best_of_several else None)


def _warn(call: Call, training: FineTuning, origin: Origin) -> None:
    """What the user should hear when a run starts, but not each time that it resumes."""
    plan = call.plan
    if training.split.examples:
        corpus = call.texts.corpus(*(("train", "dev") if training.evaluation else ("train",)))
        for example in first_examples(corpus, "train"):
            log.info("Read as %s", ", ".join(f"{name} {value!r}" for name, value in example.items()))
        for warning in data_warnings(corpus, standardises_scores=bool(plan.fine_tuning.probe_rows)):
            log.warning(warning)
        if blank := sum(1 for _ in call.texts.blank_rows()):
            log.info("%s rows have no label, so they count as unlabelled texts.", f"{blank:,}")
    backbone, pretrained, flags = training.model.backbone, plan.settings.pretrained_dir, plan.fine_tuning
    for warning in vocabulary_warnings(backbone, training.split.store, "train"):
        log.warning(warning)
    if (share := np.mean(training.split.full_lengths > backbone.record_length)) >= 0.005:
        limit = f"{backbone.length_flag}={backbone.record_length}"
        log.info("%.0f%% of the training examples are cut to %s", 100 * share, limit)
    source = files.folder_of(origin.weights.path) if origin.weights else ""
    if read_record(pretrained) and len(files.distinct([source, pretrained])) > 1:
        log.warning("Training does not start from %s. For that, give it as --init_checkpoint.", pretrained)
    if (
        origin.record
        and (origin.record.calibration or origin.record.decision or origin.head_fields.get("ngrams"))
        and not plan.settings.calibrates
    ):
        log.warning(
            "The calibration, n-grams and cut-offs of %s are not carried over. Add --calibrate --ngrams.", source
        )
    if flags.lr_layer_decay_rate != 1 and flags.lr_layer_decay_mode == "gradient":
        log.warning(
            "As in the original XLNet, --lr_layer_decay_rate scales gradients, which Adam nearly cancels. For a true "
            "rate per layer, add --lr_layer_decay_mode=update."
        )
