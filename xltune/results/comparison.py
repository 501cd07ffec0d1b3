"""Teacher and student, side by side."""

import math
from collections.abc import Sequence

import numpy as np

from xltune.evaluation import metrics
from xltune.model.text_model import TextModel
from xltune.report import Contender

COMPARISON = "comparison.json"


def compare(
    models: Sequence[TextModel],
    logits: Sequence[np.ndarray],
    targets: np.ndarray,
    speeds: Sequence[float],
    threshold: float,
) -> list[Contender]:
    """Each argument lists the teacher first."""
    task = models[0].task
    theirs, ours = (metrics.decide(task.kind, rows, threshold) for rows in logits)
    if task.kind == "regression":
        agreement = metrics.score(task.kind, logits[1], theirs).get("eval_pearsonr")
    else:
        agreement = float((theirs == ours).reshape(len(ours), -1).all(1).mean())
    return [
        Contender(
            name=model.backbone.title + ("" if is_student else " teacher"),
            score=metrics.score(task.kind, rows, targets, threshold).get(task.metric, 0.0),
            agreement=agreement if is_student else None,
            parameters=sum(math.prod(spec.shape) for spec in model.network.specs.values()),
            texts_per_second=speed,
        )
        for model, rows, speed, is_student in zip(models, logits, speeds, (False, True), strict=True)
    ]


def as_table(contenders: Sequence[Contender], metric: str) -> str:
    rows = [("", metric.removeprefix("eval_"), "agreement", "parameters", "texts/s")]
    for one in contenders:
        agreement = "" if one.agreement is None else f"{one.agreement:.3f}"
        rows.append(
            (one.name, f"{one.score:.4f}", agreement, f"{one.parameters:,}", f"{one.texts_per_second or 0:,.0f}")
        )
    return "\n".join(f"  {name:<16}" + "".join(f"{cell:>13}" for cell in cells) for name, *cells in rows)
