"""`--do_eval`: scores over every dev example."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence

from xltune.data.cache import Split
from xltune.data.store import Store
from xltune.model.calibrated import as_trained
from xltune.model.opening import Origin
from xltune.model.trained import Trained
from xltune.processors import files
from xltune.report import Baseline
from xltune.runs.plan.call_plan import Plan
from xltune.runs.run_folder import RunFolder, best_of
from xltune.runs.run_record import AUTO
from xltune.runs.score_files import SCORES, write_scores
from xltune.scoring.verdict import losing_notes, unfinished_notes
from xltune.settings.metric_names import checked_metric
from xltune.training.evaluation import Scored, evaluation_of, score
from xltune.training.scorer import Scorer

log = logging.getLogger("xltune")


def evaluate(
    trained: Trained,
    split: Split,
    scorer: Scorer,
    baselines: Sequence[Baseline],
    *,
    notes: list[str],
    folders: Sequence[str],
    run: RunFolder | None,
) -> Scored:
    """`run` is the folder of the model's run, if that is finished."""
    scored = score(trained, split, scorer, notes)
    is_auto = bool(run and files.file_in(run.path, AUTO))
    scored.notes.extend(losing_notes(baselines, scored.results, trained.model.task.metric, is_auto=is_auto))
    if baselines and run and run.record:
        scored.notes.extend(unfinished_notes(run.record.train_loss, is_auto=is_auto))
    for note in scored.notes:
        log.warning(note)
    if scorer.workers.is_chief:
        scored.results.update(_known_agreement(folders[0], scored.results))
        _say_what_is_replaced(folders[0], scored.results, trained.model.task.metric)
        for folder in files.distinct(folders):
            write_scores(folder, scored.results)
    return scored


def best_checkpoint(
    plan: Plan, trained: Trained, folder: RunFolder, store: Store, scorer: Scorer, *, just_trained: bool
) -> Trained:
    """`--eval_all_ckpt`. Scores from this call's own training are not computed again."""
    model, record, output_dir = trained.model, folder.record, plan.settings.output_dir
    metric = checked_metric(plan.settings.control.select_metric, model.task)

    def at(step: int) -> Trained:
        return as_trained(
            model, Origin(model.backbone, folder.checkpoints.read(step), record=record), trained.threshold
        )

    known = {}
    if record and just_trained and record.dev_fingerprint == store.fingerprint:
        known = {scores["global_step"]: scores for scores in record.history}
    history = []
    for step in folder.checkpoints.steps():
        one = at(step)
        evaluation = evaluation_of(one.model, store, trained.threshold, scorer)
        scores = known.get(step) or scorer.scores(one.model.network, one.weights, evaluation)
        history.append({"global_step": step, **scores})
        log.info("Checkpoint %d: %s %.4f", step, metric, scores.get(metric, math.nan))
    if scorer.workers.is_chief:
        files.write_json(files.join(output_dir, "eval_all_results.json"), history)
    best = at(int((best_of(history, metric) or history[-1])["global_step"]))
    log.info("The best is %s", best.weights.path)
    return dataclasses.replace(best, chosen_on=store.fingerprint)


def _say_what_is_replaced(folder: str, scores: Mapping[str, float], metric: str) -> None:
    before = files.read_stamp(path := files.join(folder, SCORES))
    is_same_step = before.get("global_step") == scores["global_step"]
    if is_same_step and not math.isclose(before.get(metric, 0), scores.get(metric, 0), abs_tol=1e-4):
        name, old = metric.removeprefix("eval_"), before.get(metric, math.nan)
        log.info("This replaces the %s of %.4f in %s, which was of other dev rows or settings.", name, old, path)


def _known_agreement(folder: str, scores: Mapping[str, float]) -> dict[str, float]:
    """Only distillation can measure a student's agreement with its teacher, which holds while its scores do."""
    before = files.read_stamp(files.join(folder, SCORES))
    same = all(math.isclose(before.get(name, math.nan), value, abs_tol=1e-5) for name, value in scores.items())
    return {name: before[name] for name in ("teacher_agreement",) if same and name in before}
