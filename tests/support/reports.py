"""Reports from arrays, which are far cheaper than training."""

import dataclasses

import numpy as np

from xltune.predictor.decision import Decider, Rule
from xltune.processors import Task
from xltune.report import Report
from xltune.report.commands import Commands
from xltune.scoring import offers, sentences
from xltune.scoring.held_out import HeldOut
from xltune.scoring.outcome import Outcome
from xltune.scoring.verdict import Baseline

RUN = {"train_file": "tickets.csv", "output_dir": "out"}


def outcome_of(kind, logits, targets, labels=None, metric=None, threshold=0.0):
    logits = np.asarray(logits, np.float32)
    labels = () if kind == "regression" else labels or tuple(f"class{i}" for i in range(logits.shape[1]))
    task = Task.of_kind("custom", kind, labels, pairs=False)
    task = dataclasses.replace(task, metric=metric or task.metric)
    return Outcome(task, logits, task.rules.decide(logits, threshold), np.asarray(targets))


def held_out_of(outcome, familiarity=None):
    rows = np.arange(len(outcome.targets))
    arrays = {"targets": outcome.targets, "logits": outcome.logits, "guesses": outcome.decisions}
    return HeldOut(data="", rows=rows, folds=0 * rows, familiarity=familiarity, **arrays)


def report_of(kind, logits, targets, labels=None, metric=None, *, rivals=None, rule=None, more_results=None, **changes):
    """Of a run of `--auto` in the folder `out`. `rivals` has each baseline's logits by its name."""
    outcome = outcome_of(kind, logits, targets, labels, metric)
    held, rows = held_out_of(outcome), len(targets)
    decider = Decider(kind=outcome.kind, labels=outcome.task.labels, rule=rule or Rule())
    results = outcome.scores() | sentences.further_results(outcome, held, decider, 1) | (more_results or {})
    fields = {
        "title": "reviews.csv",
        "model": "tiny",
        "fingerprint": "0123456789abcdef",
        "results": results | {"eval_loss": 0.5, "global_step": 30},
        "coverage": offers.accuracy_offers(decider, held),
        "shortlist": offers.shortlist(outcome, held, ()),
        "baselines": [
            Baseline.of(name, outcome.with_logits(theirs), outcome, rows, rows)
            for name, theirs in (rivals or {}).items()
        ],
        "lengths": 3 + np.arange(rows) % 20,
        "max_seq_length": 16,
        "texts": lambda rows: [[f"text {row}"] for row in rows],
        "ids": [f"row{i}" for i in range(rows)],
        "commands": Commands.of([{"do_eval": True}], {"output_dir": "out"}, RUN, {"chosen": {}}),
        "seed": 1,
    }
    return Report(outcome=outcome, decider=decider, **fields | changes)


def classifier(rows, shares, skill, seed=0):
    """The logits and targets of a model whose probabilities are true. It only guesses at a `skill` of 0."""
    random, shares = np.random.default_rng(seed), np.array(shares) / np.sum(shares)
    targets = np.random.default_rng(0).choice(len(shares), rows, p=shares)
    signs = skill * np.eye(len(shares))[targets] + random.normal(size=(rows, len(shares)))
    return skill * signs + np.log(shares), targets
