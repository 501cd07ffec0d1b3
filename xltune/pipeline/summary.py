"""What a call gives back, and its last lines on the terminal."""

from dataclasses import dataclass, field
from typing import Any

from xltune import console
from xltune.distillation.teacher_and_student import Comparison
from xltune.report import Baseline, Suspect


@dataclass
class Summary:
    results: dict[str, Any] = field(default_factory=dict)  # what `xltune.run` returns
    written: dict[str, str] = field(default_factory=dict)  # what the user may want to open, by what it is
    comparison: Comparison | None = None
    baselines: list[Baseline] = field(default_factory=list)
    metric: str = ""  # that the baselines are shown by
    suspects: list[Suspect] | None = None

    def cross_validation(self) -> str:
        """A sentence, or nothing if the call had no --folds."""
        if not (found := self.results.get("folds")) or (metric := found["metric"]) not in found["mean"]:
            return ""
        name, count = metric.removeprefix("eval_"), len(found["folds"])
        mean, deviation = found["mean"][metric], found["deviation"][metric]
        return f"Over {count} folds: {name} {mean:.4f}, standard deviation {deviation:.4f}"

    def text(self, seconds: float) -> str:
        pretrained = self.results.get("pretrained", {})
        changes = [
            f"{name} {pretrained[f'initial_{name}']:.4f} to {pretrained[name]:.4f}"
            for name in ("masked_lm_loss", "masked_lm_accuracy")
            if name in pretrained
        ]
        scores = [
            f"{name.removeprefix('eval_')} {value:.4f}"
            for name, value in sorted(self.results.items())
            if name.startswith("eval_")
        ]
        lines = [f"\nFinished in {console.duration(seconds)}."]
        lines += [f"{title}: {', '.join(row)}" for title, row in (("Pretraining", changes), ("Dev", scores)) if row]
        rivals = [f"{one.title} {one.scores[self.metric]:.4f}" for one in self.baselines if self.metric in one.scores]
        lines += [f"Baselines, {self.metric.removeprefix('eval_')}: {', '.join(rivals)}"] if rivals else []
        lines += filter(None, [self.cross_validation()])
        lines += [self.comparison.as_table()] if self.comparison else []
        return "\n".join(lines + [f"{what}: {path}" for what, path in self.written.items()])
