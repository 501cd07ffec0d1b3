"""`--do_eval`: scores on every dev row or, for a run that has none, on the folds of its training rows."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from xltune.data.cache import Split
from xltune.model.model_folder import as_trained
from xltune.model.opening import Origin
from xltune.model.trained import Trained
from xltune.processors import UserError, files
from xltune.runs.labelling_files import learns_guesses
from xltune.runs.run_folder import RunFolder, best_of
from xltune.runs.score_files import FOLDS, SCORES, write_scores
from xltune.scoring import sentences
from xltune.scoring.figures import number
from xltune.scoring.goals import label_named
from xltune.scoring.held_out import HeldOut, further_split
from xltune.scoring.outcome import Outcome
from xltune.scoring.verdict import verdict
from xltune.settings.metric_names import checked_metric, plain_metric
from xltune.stages import Call
from xltune.training.baselines import Start, baselines
from xltune.training.evaluation import Scored, evaluation_of, score
from xltune.training.finishing import Folded, stored_held_out
from xltune.training.further_scores import further_held_out, results_by_target
from xltune.training.growth import growth

log = logging.getLogger("xltune")


def check_evaluate(call: Call) -> None:
    if call.settings.stages.do_eval and not (call.training and _scores_folds(call)) and not _is_implied(call):
        _rows_to_score(call, call.trained)


def best_checkpoint(call: Call, trained: Trained | None) -> Trained | None:
    """`--eval_all_ckpt`. Scores from this call's own training are not computed again."""
    settings, folder = call.settings, RunFolder(call.settings.model_dir)
    is_asked = settings.stages.do_eval and settings.prediction.eval_all_ckpt
    if not (is_asked and trained and call.splits and len(folder.checkpoints.steps()) > 1):
        return trained
    model, record, threshold = trained.model, folder.record, trained.threshold
    store = call.splits.known(call.splits.for_scoring(may_lack_labels=settings.stages.do_predict)).store
    metric = checked_metric(settings.control.select_metric, model.task)

    def at(step: int) -> Trained:
        return as_trained(model, Origin(model.backbone, folder.checkpoints.read(step), record=record), threshold)

    known = {}
    if record and call.training and record.dev_fingerprint == store.fingerprint:
        known = {scores["global_step"]: scores for scores in record.history}
    history = []
    for step in folder.checkpoints.steps():
        one = at(step)
        evaluation = evaluation_of(one.model, store, threshold, call.scorer)
        scores = known.get(step) or call.scorer.scores(one.model.network, one.weights, evaluation)
        history.append({"global_step": step, **scores})
        log.info("Checkpoint %d: %s %.4f", step, metric, scores.get(metric, math.nan))
    if call.is_chief:
        files.write_json(files.join(settings.output_dir, "eval_all_results.json"), history)
    best = at(int((best_of(history, metric) or history[-1])["global_step"]))
    log.info("The best is %s", best.weights.path)
    if call.plan.selection.path and not call.training:
        return trained
    is_same = best.checkpoint_fingerprint == trained.checkpoint_fingerprint
    return dataclasses.replace(trained if is_same else best, chosen_on=store.fingerprint)


def evaluate(call: Call, trained: Trained | None, origin: Origin | None, folded: Folded | None) -> Scored | None:
    settings, run, summary = call.settings, RunFolder(call.settings.model_dir), call.summary
    if folded and trained and call.is_chief and folded.folds.max():
        _write_folds(call, trained, stored_held_out(run.path, trained).get("train", folded.tested.held))
    if not (settings.stages.do_eval and trained) or (summary.is_unfinished and _scores_folds(call)):
        return None
    try:
        split, stored = _rows_to_score(call, trained)
    except UserError as error:
        if not _is_implied(call):
            raise
        log.info("The scores and the report are not made again. %s", error)
        for held in [*stored_held_out(run.path, trained).values()][-1:]:  # a goal needs only the model's own rows
            summary.results |= sentences.of_rule(held, trained.decider)
            summary.lines += filter(None, [sentences.handing_over(summary.results, trained.decider)])
        return None
    positive = settings.decision.positive_label or call.plan.run_flags.get("positive_label")
    scored = score(trained, split, stored, call.scorer, label_named(positive, trained.model.task))
    in_folds, metric = _scores_folds(call), trained.model.task.metric
    scored.method = _method(call, scored, len(split.store))
    if is_explained := bool(call.plan.has_baselines or trained.rule.describe()):
        scored.results.update(
            sentences.further_results(scored.outcome, scored.held, trained.decider, settings.training.seed)
        )
    # Baselines that learnt a table of guesses would only be other copies of the same guesses.
    if call.plan.has_baselines and not (trained.model.backbone.is_student or learns_guesses(call.plan.run_flags)):
        _add_baselines(call, scored, folded.start if folded else origin)
    if trained.table:
        _add_table_scores(call, scored, split, run)
    of_folds = stored_held_out(run.path, trained).get("train")
    if of_folds and of_folds.folds.any() and not in_folds:
        scored.cross_validation = sentences.of_folds(_fold_scores(call, trained, of_folds))
    is_finished_anew = run.finished and run.finished.record and run.finished.record.made_from
    if run.record and run.record.calibration.get("dev") == split.store.fingerprint and not is_finished_anew:
        scored.notes.append(
            "An earlier release calibrated the model on these rows, so the score is a little optimistic. Give a "
            "--dev_file of other texts, or train again."
        )
    for note in scored.notes:
        log.warning(note)
    if call.is_chief:
        scored.results.update(_known_agreement(settings.output_dir, scored.results))
        _say_what_is_replaced(settings.output_dir, scored.results, metric)
        for folder in files.distinct([settings.output_dir, run.path] if call.training else [settings.output_dir]):
            write_scores(folder, scored.results)
    summary.results |= scored.results
    title = "Dev" if not in_folds else "Folds" if scored.held.folds.any() else "Latest rows"
    summary.lines += _lines(scored, title, is_explained=is_explained)
    summary.wrote("Scores", files.join(settings.output_dir, SCORES))
    return scored


def _is_implied(call: Call) -> bool:
    """A goal and an audit renew the report if they can."""
    return call.plan.decides or "do_eval" not in call.plan.flags_of_call


def _scores_folds(call: Call) -> bool:
    """Whether the run has folds to be scored on, and no other rows."""
    has_folds = "folds" in call.plan.run_flags and call.settings.data.eval_split != "test"
    return has_folds and not call.texts.has("dev")


def _rows_to_score(call: Call, trained: Trained | None) -> tuple[Split, HeldOut | None]:
    """The split, and the finished model's own outputs on it if that model has learnt from these rows."""
    assert call.splits
    stored = stored_held_out(call.settings.model_dir, trained) if trained else {}
    if not _scores_folds(call):
        split = call.splits.for_scoring(may_lack_labels=call.settings.stages.do_predict)
        return split, stored["dev"] if "dev" in stored and stored["dev"].data == split.store.fingerprint else None
    split = call.splits.for_training()
    if "train" not in stored or stored["train"].data != split.store.fingerprint:
        raise UserError(
            "The run has learnt from all of its rows, so it can be scored only as it was trained, and with the same "
            "training file. For other flags or rows, give a --dev_file of other texts."
        )
    return split, stored["train"]


def _method(call: Call, scored: Scored, split_rows: int) -> str:
    flags = call.plan.run_flags
    folds = flags["folds"] if _scores_folds(call) else 0
    return sentences.method(
        scored.held, split_rows, folds, group=flags.get("group_column", ""), time=flags.get("time_column", "")
    )


def _add_baselines(call: Call, scored: Scored, origin: Origin | None) -> None:
    """And what more labels would gain, which the same simple models show."""
    folder, training, start = call.settings.output_dir, call.training, None
    if training and origin and not (origin.record and origin.record.task):
        encoder = dataclasses.replace(origin, backbone=training.model.backbone)
        start = Start(origin=encoder, train=training.split, vectors=call.vectors, probe_rows=training.flags.probe_rows)
    seed, workers = call.plan.run_flags.get("seed", 0), call.engine.workers
    scored.baselines = baselines(scored, call.texts, start, folder, workers, seed, in_folds=_scores_folds(call))
    scored.growth = growth(scored, call.texts, start, folder, workers, seed)


def _add_table_scores(call: Call, scored: Scored, split: Split, run: RunFolder) -> None:
    """What the feature columns are worth, and the scores of the further targets."""
    trained, stored = scored.trained, stored_held_out(run.path, scored.trained)
    measured_on = stored.get("train") or stored.get("dev")
    is_of_these_rows = measured_on and measured_on.data == scored.held.data
    if is_of_these_rows and run.finished and run.finished.record and (worth := run.finished.record.worth):
        scored.results["worth"] = worth
    if not (first := stored.get(further_split(0))) or first.data != scored.held.data:
        stored = {} if scored.held.is_of_folds else further_held_out(trained, split, call.texts, call.scorer)
    if found := results_by_target(trained, stored, call.settings.training.seed):
        scored.results["targets"] = found


def _lines(scored: Scored, title: str, *, is_explained: bool) -> list[str]:
    task, results = scored.outcome.task, scored.results

    def figure(value: float) -> str:
        return f"{value:.4f}" if abs(value) < 10 else number(value)

    names = sorted({"eval_loss", *task.rules.metric_names(len(task.labels))} & set(results))
    of_label = f' for "{task.labels[scored.outcome.positive]}"' if "eval_f1" in names else ""
    scores = [f"{name[5:]}{of_label * (name == 'eval_f1')} {figure(results[name])}" for name in names]
    metric = plain_metric(task)
    rivals = [f"{one.title} {figure(one.scores[metric])}" for one in scored.baselines if metric in one.scores]
    lines = [
        f"{title}: {', '.join(scores)}",
        f"Baselines, {metric.removeprefix('eval_')}: {', '.join(rivals)}" if rivals else "",
        f"{sentences.of_score(results, metric)} {scored.method}".strip() if is_explained else "",
        verdict(scored.baselines, "Without its rule, the model" if scored.without_rule else "The model"),
        sentences.handing_over(results, scored.trained.decider),
        sentences.of_columns(results.get("worth", {})),
        *(sentences.of_target(*item) for item in results.get("targets", {}).items()),
    ]
    return [*filter(None, lines)]


def _fold_scores(call: Call, trained: Trained, held: HeldOut) -> dict[str, Any]:
    """The content of folds.json."""
    task = trained.model.task
    outcome = Outcome(task, held.logits, held.guesses, held.targets)
    folds = held.folds % (call.settings.iterating.folds or call.plan.run_flags.get("folds") or len(held.folds))
    scores = [outcome.at(folds == fold).scores() for fold in np.unique(folds)]
    columns = {name: [one[name] for one in scores] for name in scores[0] if all(name in one for one in scores)}
    return {
        "metric": task.metric,
        "mean": {name: float(np.mean(values)) for name, values in columns.items()},
        "deviation": {name: float(np.std(values, ddof=1)) for name, values in columns.items()},
        "folds": scores,
    }


def _write_folds(call: Call, trained: Trained, held: HeldOut) -> None:
    found = call.summary.results["folds"] = _fold_scores(call, trained, held)
    files.write_json(files.join(call.settings.output_dir, FOLDS), found)
    if not (_scores_folds(call) and call.settings.stages.do_eval):
        call.summary.lines.append(sentences.of_folds(found))


def _say_what_is_replaced(folder: str, scores: Mapping[str, Any], metric: str) -> None:
    before = files.read_stamp(path := files.join(folder, SCORES))
    is_same_step = before.get("global_step") == scores["global_step"]
    if is_same_step and not math.isclose(before.get(metric, 0), scores.get(metric, 0), abs_tol=1e-4):
        name, old = metric.removeprefix("eval_"), before.get(metric, math.nan)
        log.info("This replaces the %s of %.4f in %s, which was of other dev rows or settings.", name, old, path)


def _known_agreement(folder: str, scores: Mapping[str, Any]) -> dict[str, float]:
    """Only distillation can measure a student's agreement with its teacher, which holds while its loss does."""
    before = files.read_stamp(files.join(folder, SCORES))
    is_same = math.isclose(before.get("eval_loss", math.nan), scores["eval_loss"], abs_tol=1e-5)
    return {name: before[name] for name in ("teacher_agreement",) if is_same and name in before}
