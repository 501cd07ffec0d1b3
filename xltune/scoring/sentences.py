"""What a score means, in the words that the terminal and the report share, and the figures behind those words."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xltune.predictor.decision import Decider
from xltune.scoring import bootstrap
from xltune.scoring.figures import number
from xltune.scoring.held_out import HeldOut
from xltune.scoring.outcome import Outcome
from xltune.settings.metric_names import lower_is_better, metric_title

# The models of different folds share most of their rows, so their errors are not independent, and the usual interval
# is too narrow (Bates, Hastie and Tibshirani 2023).
_WIDER_FOR_FOLDS = 1.2


def further_results(outcome: Outcome, held: HeldOut, decider: Decider, seed: int) -> dict[str, Any]:
    """The intervals, the class that F1 is about, and what the model's rule does with these rows."""
    task, scores, found = outcome.task, outcome.scores(), dict[str, Any]()
    factor = _WIDER_FOR_FOLDS if held.folds.any() else 1.0
    for name in dict.fromkeys((task.metric, "eval_accuracy", "eval_mae")):
        if name in scores and (ends := bootstrap.interval(outcome, name, seed)):
            widened = scores[name] + factor * (np.array(ends) - scores[name])
            lowest, highest = -1 if min(ends) < 0 else 0, None if lower_is_better(name) else 1
            found[f"{name}_interval"] = np.clip(widened, lowest, highest).tolist()
    if "eval_f1" in scores:
        found["eval_f1_label"] = task.labels[outcome.positive]
    return found | of_rule(held, decider)


def of_rule(held: HeldOut, decider: Decider) -> dict[str, float]:
    """What the model's rule does with these rows. Empty if it has none."""
    if not decider.rule.describe():
        return {}
    kind, held = decider.kind, held.under(decider)
    decisions, columns, _ = decider.judged(held.logits, held.guesses, held.familiarity)
    needs_review = columns["needs_review"]
    found = {"eval_review_share": float(needs_review.mean())}
    if decider.rule.review_label is not None:
        label = decider.labels.index(decider.rule.review_label)
        if (is_wanted := kind.has_label(held.targets, label)).any():
            found["eval_recall"] = float(kind.has_label(decisions, label)[is_wanted].mean())
    elif not needs_review.all():
        found["eval_answered_accuracy"] = float(kind.is_right(decisions, held.targets)[~needs_review].mean())
    return found


def method(held: HeldOut, split_rows: int, folds: int, *, group: str = "", time: str = "") -> str:
    """How the score was got. `folds` is 0 for a dev split, and 1 for the latest rows. The others are columns' names."""
    scored = f"{len(held.rows):,}"
    if not folds:
        how = f"The model did not learn from the {scored} rows that it is scored on."
    elif folds == 1:
        how = (
            f'The latest {scored} of the {split_rows:,} rows, by "{time}", were answered by a model of the earlier '
            "ones, and the final model has learnt from every row."
        )
    else:
        rows = f"All {split_rows:,}" if len(held.rows) == split_rows else f"{scored} of the {split_rows:,}"
        correction = " with a correction for the rows that a fold lacks" if held.folds.max() >= folds else ""
        how = (
            f"{rows} rows were answered by models that had not learnt from them, in {folds} folds{correction}, and the "
            "final model has learnt from every row."
        )
    return how + (f' Rows with the same "{group}" stayed together, so the score is for a new one.' if group else "")


def of_score(results: Mapping[str, Any], metric: str) -> str:
    """With its interval."""
    if metric not in results:
        return ""
    name = metric_title(metric)
    name += f' for "{results["eval_f1_label"]}"' if metric == "eval_f1" and "eval_f1_label" in results else ""
    ends = results.get(f"{metric}_interval")
    interval = f" (95% interval {number(ends[0])} to {number(ends[1])})" if ends else ""
    return f"{name[0].upper()}{name[1:]} is {number(results[metric])}{interval}."


def of_columns(worth: dict[str, Any]) -> str:
    """What the text, the feature columns and both are worth. Empty for a model without such columns."""
    if not worth or None in worth.values():
        return ""
    ways = " and ".join({"linear": "a linear block", "trees": "boosted trees"}[part] for part in worth["parts"])
    return (
        f"The text alone has {metric_title(worth['metric'])} {worth['text']:.3f}, the columns alone "
        f"{worth['columns']:.3f}, and both {worth['both']:.3f}. "
        + (f"The columns join through {ways}." if ways else "The columns add nothing to the text, so they get no say.")
    )


def of_target(name: str, results: dict[str, Any]) -> str:
    """The score of a further target."""
    metric, figures = results["metric"], []
    for one in dict.fromkeys((metric, "eval_accuracy", "eval_mae")):
        ends = " ({} to {})".format(*map(number, results[f"{one}_interval"])) if f"{one}_interval" in results else ""
        figures += [f"{metric_title(one)} {number(results[one])}{ends}"] if one in results else []
    share = f" It hands over {results['eval_review_share']:.0%} of them." if "eval_review_share" in results else ""
    return f'"{name}" has {" and ".join(figures) or "no score"} on {results["rows"]:,} rows.{share}'


def of_folds(found: dict[str, Any]) -> str:
    """From the content of folds.json."""
    if (metric := found["metric"]) not in found["mean"]:
        return ""
    name, mean, deviation = metric.removeprefix("eval_"), found["mean"][metric], found["deviation"][metric]
    return f"Over {len(found['folds'])} folds: {name} {mean:.4f}, standard deviation {deviation:.4f}"


def handing_over(results: Mapping[str, Any], decider: Decider) -> str:
    """What the model's rule leaves to a person. Empty if it has no rule."""
    if "eval_review_share" not in results:
        return ""
    rule, share = decider.rule, results["eval_review_share"]
    if "eval_recall" in results:
        return (
            f"A person must read {share:.0%} of the rows, or {round(1000 * share):,} in 1,000. Here those held "
            f'{results["eval_recall"]:.0%} of the "{rule.review_label}" rows.'
        )
    if "eval_answered_accuracy" not in results:
        return "The model hands every row over to a person."
    unknown = f', those that it calls "{rule.unknown_label}" among them' if rule.unknown_label else ""
    return (
        f"The model answers {1 - share:.0%} of the rows, and was right on {results['eval_answered_accuracy']:.1%} of "
        f"those. It hands the other {share:.0%} over to a person{unknown}."
    )
