"""Scoring a student whose teacher has learnt the dev rows too.

The student never sees those rows, but what its teacher knows of them rubs off on its answers for similar texts. Among
many classes of few rows, that would flatter the student by ten points. The dump has the logits of folds that had not
learnt the rows, so the teacher's gain from each is known, and the student's share of that gain can be taken out.
Where that share is large, somewhat too much is taken, and the score errs on the low side.
"""

import numpy as np

from xltune.predictor.kinds import TaskKind


def without_learnt_part(
    kind: TaskKind, student: np.ndarray, of_folds: np.ndarray, of_teacher: np.ndarray
) -> np.ndarray:
    """The student's logits, less the multiple of the teacher's gain that a regression finds in them."""

    def centred(logits: np.ndarray) -> np.ndarray:
        logits = kind.without_shared_part(logits.astype(np.float64))
        return logits - logits.mean(0)

    known, gain = centred(of_folds), centred(of_teacher - of_folds)
    _, share = np.linalg.lstsq(np.stack([known.ravel(), gain.ravel()], 1), centred(student).ravel(), rcond=None)[0]
    return (student - max(share, 0.0) * gain).astype(student.dtype)
