"""Opens and checks all that a plan's stages will need, so that a mistake shows before any long work."""

import dataclasses

from xltune.model.completion import backbone_of, check_label_order, model_of
from xltune.model.model_folder import as_trained, warn_if_unfinished
from xltune.model.selection import Opened
from xltune.model.trained import Trained
from xltune.pipeline.output_checks import check_outputs
from xltune.processors import UserError
from xltune.runs.labelling_files import vectors_folder
from xltune.runs.plan.call_plan import Plan
from xltune.runs.texts import Texts
from xltune.scoring.goals import check_goals
from xltune.stages import Call
from xltune.stages.audit import check_audit
from xltune.stages.cross_validate import check_folds
from xltune.stages.decide import check_decide, check_same_model
from xltune.stages.distill import check_distill
from xltune.stages.dump import check_dump
from xltune.stages.evaluate import check_evaluate
from xltune.stages.export import check_export, check_export_folder
from xltune.stages.finish import check_finish
from xltune.stages.label import check_label
from xltune.stages.predict import check_predict
from xltune.stages.pretrain import check_pretrain
from xltune.stages.train import prepare_training
from xltune.training.engine import Engine
from xltune.training.frozen_vectors import FrozenVectors
from xltune.training.scorer import Scorer
from xltune.training.splits import Splits

_CHECKS = (
    check_audit,
    check_folds,
    check_finish,
    check_decide,
    check_evaluate,
    check_predict,
    check_dump,
    check_label,
    check_distill,
    check_export,
)


def prepare(plan: Plan, opened: Opened | None, engine: Engine) -> Call:
    settings = plan.settings
    scorer = Scorer(engine, settings.hardware, settings.prediction)
    vectors = FrozenVectors(vectors_folder(settings.given, settings.output_dir), scorer, plan.fine_tuning.seed)
    call = Call(plan=plan, engine=engine, scorer=scorer, vectors=vectors, texts=Texts(plan.data))
    check_export_folder(call)
    call = _with_model(call, opened) if opened else call
    check_outputs(plan, opened, call.origin.backbone if call.origin else None, call.model, call.splits)
    engine.workers.wait()  # everyone has checked the folders before the chief writes to them
    if opened and opened.selected and (model := call.model):
        call = dataclasses.replace(
            call, trained=as_trained(model, opened.selected, settings.prediction.predict_threshold)
        )
        if not plan.task and call.texts.task:
            check_label_order(plan, opened.selected, model.task)
    call = dataclasses.replace(call, training=prepare_training(call))
    _check_table_model(call)
    for check in _CHECKS:
        check(call)
    return call


def _check_table_model(call: Call) -> None:
    """A student and a dump know of one text and one target."""
    is_wide = call.trained.table if call.trained else call.training and (call.texts.features or call.training.further)
    if is_wide and (call.plan.dump.may_dump or call.settings.stages.do_label or call.settings.stages.do_distill):
        raise UserError(
            "--do_dump, --do_label and --do_distill are for a model of the text alone, with one target. Train one in "
            "another folder, without --feature_columns and with one name in --label_column."
        )


def trained_model(plan: Plan, opened: Opened) -> Trained:
    """For a call that only predicts, and opens no file of data."""
    model, settings = model_of(plan, opened, backbone_of(plan, opened), Texts(plan.data)), plan.settings
    assert model and opened.selected
    trained = as_trained(model, opened.selected, settings.prediction.predict_threshold)
    check_goals(settings.decision, model.task, trained.threshold)
    check_same_model(trained)
    warn_if_unfinished(trained, opened.selected.record)
    return trained.with_min_confidence(settings.decision.min_confidence)


def _with_model(call: Call, opened: Opened) -> Call:
    plan, backbone = call.plan, backbone_of(call.plan, opened)
    call = dataclasses.replace(call, origin=dataclasses.replace(opened.origin, backbone=backbone))
    check_pretrain(call)
    model, start = model_of(plan, opened, backbone, call.texts), (opened.selected or opened.origin).weights
    splits = Splits(call.texts, model, plan.settings, call.engine.workers, start) if model else None
    return dataclasses.replace(call, model=model, splits=splits)
