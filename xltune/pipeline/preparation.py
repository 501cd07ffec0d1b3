"""Opens and checks all that a plan's stages will need, so that a mistake shows before any long work."""

import dataclasses
from dataclasses import dataclass

from xltune.data.cache import Split
from xltune.data.store import Store
from xltune.model.calibrated import as_trained, warn_if_uncalibrated
from xltune.model.completion import backbone_of, check_label_order, model_of
from xltune.model.opening import Origin
from xltune.model.selection import Opened
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.pipeline.output_checks import check_outputs
from xltune.runs.plan.call_plan import Plan
from xltune.runs.texts import Texts
from xltune.stages.distill import check_dump_has_dev, check_layers, check_student
from xltune.stages.dump import DumpData, prepare_dump
from xltune.stages.export import check_export
from xltune.stages.label import check_unlabelled
from xltune.stages.predict import ToPredict, prepare_prediction
from xltune.stages.pretrain import check_pretraining
from xltune.stages.train import Training, prepare_training
from xltune.training.engine import Engine
from xltune.training.scorer import Scorer
from xltune.training.splits import Splits


@dataclass(kw_only=True)
class Work:
    """What each stage starts from. A part is None if the call has no stage for it."""

    texts: Texts
    origin: Origin | None = None
    model: TextModel | None = None
    training: Training | None = None
    trained: Trained | None = None  # of a call that does not train
    to_score: Split | None = None
    to_predict: ToPredict | None = None
    to_dump: DumpData | None = None
    to_check_export: Store | None = None


def prepare(plan: Plan, opened: Opened | None, engine: Engine, scorer: Scorer) -> Work:
    settings, stages, work = plan.settings, plan.settings.stages, Work(texts=Texts(plan.data))
    if stages.do_export:
        check_export(settings.export_dir, settings.model_dir)
    if opened:
        _prepare_teacher(work, plan, opened, engine, scorer)
    else:
        check_outputs(plan)
    if stages.do_distill:
        teacher_changes = bool(work.training and work.training.changes(plan.source_run))
        teacher = work.trained if work.to_dump and not settings.prediction.eval_all_ckpt else None
        check_student(settings, plan.student_dir, engine, teacher_changes=teacher_changes, teacher=teacher)
        if not work.to_dump:
            check_dump_has_dev(settings.result_dir)
    return work


def trained_model(plan: Plan, opened: Opened) -> Trained:
    """For a call that only predicts, and opens no file of data."""
    model = model_of(plan, opened, backbone_of(plan, opened), Texts(plan.data))
    assert model and opened.selected
    trained = as_trained(model, opened.selected, plan.settings.prediction.predict_threshold)
    warn_if_uncalibrated(trained, opened.selected.record)
    return trained


def _prepare_teacher(work: Work, plan: Plan, opened: Opened, engine: Engine, scorer: Scorer) -> None:
    settings, stages, backbone = plan.settings, plan.settings.stages, backbone_of(plan, opened)
    work.origin = dataclasses.replace(opened.origin, backbone=backbone)
    if stages.do_pretrain:
        check_pretraining(settings, backbone, work.texts, engine)
    model = work.model = model_of(plan, opened, backbone, work.texts)
    splits = Splits(work.texts, model, settings, engine.workers) if model else None
    check_outputs(plan, opened, backbone, model, splits)
    engine.workers.wait()  # everyone has checked the folders before the chief writes to them
    if not (model and splits):
        return
    if stages.do_distill:
        check_layers(settings, model)
    if opened.selected:
        work.trained = as_trained(model, opened.selected, settings.prediction.predict_threshold)
        if not plan.task and work.texts.task:
            check_label_order(plan, opened.selected, model.task)
    else:
        work.training = prepare_training(plan, model, splits, engine, scorer, wants_scores=stages.do_eval)
    if stages.do_eval:
        work.to_score = splits.for_scoring(may_lack_labels=stages.do_predict)
    if stages.do_predict:
        work.to_predict = prepare_prediction(settings.prediction_columns, model, splits)
    if plan.dump.may_dump:
        work.to_dump = prepare_dump(plan.dump, settings.result_dir, splits, work.trained, needs_dev=stages.do_distill)
    if stages.do_export:
        work.to_check_export = splits.dev_at_hand()
    if stages.do_label:
        check_unlabelled(settings.distillation, backbone, work.texts, settings.labeled_dir)
