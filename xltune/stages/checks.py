"""Opens and checks all that a call will need, so that a mistake shows before any long work."""

from xltune.session import Session
from xltune.stages import distill, dump, evaluate, export, label, predict, pretrain, train


def check_inputs(session: Session) -> None:
    stages = session.settings.stages
    if (stages.do_eval or stages.do_predict or stages.do_dump or stages.do_label) and not stages.do_train:
        _ = session.weights
    for wanted, check in (
        (stages.do_pretrain, pretrain.check),
        (stages.do_export, export.check),
        (stages.do_train, train.check),
        (stages.do_eval, evaluate.dev_split),
        (stages.do_predict, predict.predict_split),
        (stages.do_dump, dump.stores_to_dump),
        (stages.do_label, label.check),
        (stages.do_distill, distill.check),
    ):
        if wanted:
            check(session)
