"""The scores of a model's further targets, on the rows that its first target is scored on."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from xltune.data.cache import Split, store_of
from xltune.model.trained import Trained
from xltune.runs.texts import Texts
from xltune.scoring import sentences
from xltune.scoring.goals import task_of
from xltune.scoring.held_out import HeldOut, further_split
from xltune.scoring.outcome import Outcome
from xltune.training.further_rows import TargetRows
from xltune.training.scorer import Scorer


def further_held_out(trained: Trained, dev: Split, texts: Texts, scorer: Scorer) -> dict[str, HeldOut]:
    """The further targets' outputs on the dev rows. A target that has no label there has none."""
    if not ((table := trained.table) and table.further and dev.examples):
        return {}
    examples = [*dev.examples(), *texts.partly_labelled("dev")]
    store = store_of(examples, trained.model.backbone.featurizer)
    outputs = scorer.of_rows(trained, Split(store, store.lengths, examples.__iter__), "eval_batch_size")
    familiarity = trained.decider.familiarity_of(outputs["logits"], outputs["pooled"])
    guesses, found = [trained.guesses(outputs["logits"])], {}
    for number, (target, logits) in enumerate(zip(table.further, table.by_target(outputs["further"]), strict=True)):
        guesses.append(target.guesses(logits, guesses)[0])
        if len((own := TargetRows.among(examples, number, task_of(target))).rows):
            found[further_split(number)] = HeldOut(
                data=dev.store.fingerprint,
                rows=own.rows,
                folds=np.zeros(len(own.rows), int),
                targets=own.labelled.targets,
                logits=logits[own.rows],
                guesses=guesses[-1][own.rows],
                familiarity=None if familiarity is None else familiarity[own.rows],
            )
    return found


def results_by_target(trained: Trained, held: Mapping[str, HeldOut], seed: int) -> dict[str, dict[str, Any]]:
    """By each target's name, what eval_results.json has of the first target, with its `metric` and its `rows`."""
    found = {}
    for number, target in enumerate(trained.table.further if trained.table else ()):
        if own := held.get(further_split(number)):
            own = own.under(target.decider)
            decisions = target.decider.judged(own.logits, own.guesses, own.familiarity)[0]
            outcome = Outcome(dataclasses.replace(task_of(target), name="custom"), own.logits, decisions, own.targets)
            found[target.name] = {"metric": target.metric, "rows": len(own.rows)} | outcome.scores()
            found[target.name] |= sentences.further_results(outcome, own, target.decider, seed)
    return found
