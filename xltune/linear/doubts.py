"""The rows of a table whose labels the other rows speak against."""

from collections.abc import Sequence

import numpy as np

from xltune.linear.blend import fit_blend
from xltune.linear.blocks import Block
from xltune.linear.out_of_fold import fold_numbers, out_of_fold
from xltune.linear.solver import Labelled, most_rows
from xltune.processors import Example, Task, UserError

_FOLDS = 5
_LEAST_ODDS = 0.05  # of a trusted row's label against the likeliest


def doubtful_rows(
    examples: Sequence[Example], blocks: Sequence[Block], task: Task, seed: int, of_run: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their places, worst first; how strong each doubt is, from 0 to 1; and what each label would be instead.

    One or two blocks judge them, together with the logits of a run's own folds if there are any. Among classes there is
    a second round, which does not learn from the rows that the first found most doubtful.
    """
    kind, folds = task.rules, fold_numbers(examples, _FOLDS, seed, tests_all=True)
    labelled = Labelled(task, kind.targets([one.label for one in examples], task.labels))
    if not folds.any():
        raise UserError(
            "--do_audit judges each text by the others, but all rows have the same one. Check --text_column."
        )
    if not blocks:
        raise UserError("--do_audit finds no words in the texts. Check --text_column.")

    def blended(trusted: np.ndarray) -> np.ndarray:
        first, *others = (out_of_fold(block, labelled, folds, trusted[: most_rows(task)]) for block in blocks)
        sample = trusted[: most_rows(task) // 20]
        blend = fit_blend(kind, first[sample], others[0][sample] if others else None, labelled.targets[sample])
        return blend.logits(first, others[0] if others else None)

    logits = blended(rows := np.random.default_rng([seed, 7]).permutation(len(examples)))
    if (classes := kind.classes(labelled.targets)) is not None:
        logits = blended(rows[logits[rows, classes[rows]] - logits[rows].max(1) > np.log(_LEAST_ODDS)])
    logits = logits if of_run is None else (logits + of_run) / 2
    doubts = kind.doubts(logits, labelled.targets)
    worst = np.argsort(-doubts, kind="stable")[: np.count_nonzero(doubts)]
    return worst, doubts[worst], kind.decide(logits[worst])
