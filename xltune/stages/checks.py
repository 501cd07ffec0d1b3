"""Opens and checks all that a call will need, so that a mistake shows before any long work."""

import dataclasses

from xltune.session import Session
from xltune.stages import distill, evaluate, export, label, predict, pretrain, train


def check_inputs(session: Session) -> None:
    stages = session.settings.stages
    predicts = stages.do_eval or stages.do_predict or stages.do_dump or stages.do_label
    if predicts and not stages.do_train:
        _ = session.weights
    for stage, check in (
        ("do_pretrain", pretrain.check),
        ("do_export", export.check),
        ("do_distill", distill.check),
        ("do_train", train.check),
        ("do_eval", evaluate.dev_split),
        ("do_predict", predict.predict_split),
        ("do_dump", lambda session: (session.splits.train, session.inputs.has("dev") and session.splits.dev)),
        ("do_label", label.check),
    ):
        if dataclasses.asdict(stages)[stage]:
            check(session)
