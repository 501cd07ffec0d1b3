"""A model's scores against those of answers that ignore the text."""

import numpy as np

from xltune.scoring.outcome import Outcome
from xltune.settings.metric_names import lower_is_better


def _guesses(outcome: Outcome) -> list[Outcome]:
    answers = outcome.kind.constant_logits(outcome.targets, len(outcome.task.labels))
    return [outcome.with_logits(np.broadcast_to(one, (len(outcome.targets), len(one)))) for one in answers]


def best_guess(outcome: Outcome, metric: str) -> Outcome:
    """The majority class or the mean. Where a kind has several such answers, the best by this metric."""
    sign = -1 if lower_is_better(metric) else 1
    return max(_guesses(outcome), key=lambda guess: sign * guess.scores().get(metric, 0.0))


def guessing_scores(outcome: Outcome) -> dict[str, float]:
    """The scores of the majority class or the mean. Where a kind has several such answers, the best of each metric."""
    best: dict[str, float] = {}
    for guess in _guesses(outcome):
        for name, value in guess.scores().items():
            best[name] = max(value, best.get(name, value))
    return best


def guessing_notes(outcome: Outcome) -> list[str]:
    """A sentence for each sign that the model has learnt nothing."""
    kind, decisions, targets, found = outcome.kind, outcome.decisions, outcome.targets, []
    if (targets == targets[0]).all():
        return []  # When every example has the same answer, a constant is right and cannot be beaten.
    if (decisions == decisions[0]).all():
        (answer,) = kind.answers(decisions[:1], (*outcome.task.labels, "unknown"))
        answer = float(f"{answer:.4g}") if isinstance(answer, float) else answer
        found.append(
            f"The model predicts {'no label' if answer == [] else repr(answer)} for every row that was scored."
        )
    name = outcome.task.metric if outcome.task.metric.endswith("_f1") else kind.guess_metric
    ours, theirs = outcome.scores().get(name, 0.0), guessing_scores(outcome).get(name, 0.0)
    if ours >= theirs if lower_is_better(name) else ours <= theirs:
        found.append(
            f'The model does not beat an answer that ignores the text ("{kind.guess_title}"): '
            f"{name.removeprefix('eval_')} {ours:.3f} against {theirs:.3f}."
        )
    return found
