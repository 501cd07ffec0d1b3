"""Measures the audit, a new class and explanations, on Banking77.

    pip install cleanlab
    python -m benchmarks.daily_work --data=DATA --keep=FOLDER [--parts audit new_class explain]

FOLDER keeps the `--auto` runs, and can be that of `benchmarks.students`.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import xltune
from benchmarks.measuring import MINILM, measure, xltune_command
from xltune.predictor.explanation import WORD
from xltune.predictor.kinds import kind_named


def auto_run(data: Path, keep: Path, name: str) -> Path:
    if not (keep / name / "report.html").exists():
        measure(xltune_command(train_file=data / name / "train.csv", output_dir=keep / name))
    return keep / name


def audit(data: Path, keep: Path) -> None:
    from cleanlab.rank import get_label_quality_scores

    kind = kind_named("classification")
    table, found = pd.read_csv(data / "banking77" / "train.csv"), []
    names = sorted(set(table.label))
    for seed in range(5):
        rng, noisy = np.random.default_rng(seed), table.copy()
        changed = rng.permutation(len(table))[: round(0.05 * len(table))]
        noisy.loc[changed, "label"] = [rng.choice([n for n in names if n != own]) for own in table.label[changed]]
        with tempfile.TemporaryDirectory() as out, mock.patch.object(kind, "doubts", wraps=kind.doubts) as doubts:
            xltune.run(train_file=noisy, output_dir=out, do_audit=True)
            ours = pd.read_csv(Path(out, "suspect_labels.csv")).id
        logits, targets = doubts.call_args.args
        theirs = np.argsort(get_label_quality_scores(targets, kind.probabilities(logits)))
        found.append([np.isin(ranked[: len(changed)], changed).mean() for ranked in (ours, theirs)])
    print(
        "Changed labels among as many top suspects, by seed: xltune, cleanlab", np.round(found, 3).T, np.mean(found, 0)
    )


def new_class(data: Path, keep: Path) -> None:
    """The first class by name is left out, and is then added for one step."""
    train, test = (pd.read_csv(data / "banking77" / name) for name in ("train.csv", "test.csv"))
    test = test[test.label != (new := min(train.label))]
    with tempfile.TemporaryDirectory() as scratch:
        old, plain, auto = (Path(scratch, name) for name in ("old", "plain", "auto"))
        xltune.run(train_file=train[train.label != new], init_checkpoint=MINILM, time_budget=60, output_dir=old)
        xltune.run(train_file=train, init_checkpoint=old, train_steps=1, do_train=True, output_dir=plain)
        xltune.run(train_file=train, init_checkpoint=old, train_steps=1, auto=True, output_dir=auto)
        for folder in (old, plain, auto):
            print(
                f"The old classes, {folder.name}: {(test.label == xltune.load(folder).predict(test.text)).mean():.3f}"
            )


def explain(data: Path, keep: Path) -> None:
    model, rng = xltune.load(auto_run(data, keep, "banking77")), np.random.default_rng(0)
    texts = list(pd.read_csv(data / "banking77" / "test.csv").text.sample(200, random_state=0))
    ranked, before = [[word for word, _ in words] for words in model.explain(texts)], model.predict_proba(texts)
    print(f"The predicted probability: {before.max(1).mean():.3f}")
    for title, pick in (("highest", lambda words: words[:3]), ("random", lambda words: rng.permutation(words)[:3])):
        gone = [{word.casefold() for word in pick(words)} for words in ranked]
        left = [
            WORD.sub(lambda m, g=g: "" if m[0].casefold() in g else m[0], t) for t, g in zip(texts, gone, strict=True)
        ]
        print(
            f"Without three {title} words: {model.predict_proba(left)[range(len(texts)), before.argmax(1)].mean():.3f}"
        )


def main() -> None:
    parts = {part.__name__: part for part in (audit, new_class, explain)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.data / "panel", options.keep)


if __name__ == "__main__":
    main()
