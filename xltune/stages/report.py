"""`report.html`."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune import console
from xltune.distillation.teacher_and_student import Comparison, student_title
from xltune.pipeline.summary import Summary
from xltune.processors import files
from xltune.report import Report, render
from xltune.runs.run_record import RunRecord
from xltune.settings.parsing import command
from xltune.training.evaluation import Scored
from xltune.training.explaining import words_behind
from xltune.training.scorer import Scorer

_EXPLAINING_WORK = 4e11  # tokens times parameters: a few seconds on two cores
_TRIALS = 48  # about the most texts that explaining one takes


@dataclass(frozen=True)
class Explaining:
    scorer: Scorer
    every_mistake: bool  # or else as many as are cheap


def report(
    scored: Scored,
    record: RunRecord | None,
    comparison: Comparison | None,
    summary: Summary,
    *,
    explains: Explaining | None = None,
    folder: str,
    commands: Sequence[dict[str, Any]],
    seed: int,
) -> str:
    """`commands` are the flags of the calls that repeat the result. Returns the page's path."""
    backbone, task, split = scored.trained.model.backbone, scored.trained.model.task, scored.split
    flags = {name: value for one in commands for name, value in one.items()}
    source = flags.get("train_file") or flags.get("dev_file")
    same_dev = record is not None and (record.is_distilled or record.dev_fingerprint == split.store.fingerprint)
    history = record.history if record and same_dev else []
    start = f" from {flags['init_checkpoint']}" if "init_checkpoint" in flags else ""
    ngrams = ", with n-grams, which the training curves leave out" if scored.trained.model.head.ngrams else ""
    page = render(
        Report(
            title=files.name_of(source or "Evaluation") if task.name == "custom" else task.name,
            model=(student_title(backbone) if record and record.is_distilled else backbone.title) + start + ngrams,
            kind=task.kind,
            labels=task.labels,
            metric=task.metric,
            results=scored.results,
            logits=scored.logits,
            targets=scored.targets,
            threshold=scored.trained.thresholds,
            baselines=summary.baselines,
            suspects=summary.suspects,
            cross_validation=summary.cross_validation(),
            words=lambda rows: _words(scored, rows, explains) if explains else {},
            lengths=split.full_lengths,
            max_seq_length=backbone.record_length,
            length_flag=backbone.length_flag,
            texts=lambda rows: _texts(scored, rows),
            ids=list(split.ids()),
            train_loss=[(int(step), loss) for step, loss in record.train_loss] if record else [],
            dev_history=[(int(scores["global_step"]), scores) for scores in history],
            notes=scored.notes,
            comparison=comparison.models if comparison else [],
            command="\n".join(map(command, commands)),
            seed=seed,
        )
    )
    files.write_text(path := files.join(folder, "report.html"), page)
    return path


def show_in_notebook(path: str) -> None:
    if console.in_notebook():
        from IPython.display import display

        page = html.escape(files.read_bytes(path).decode())
        frame = f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'
        display({"text/html": frame, "text/plain": path}, raw=True)


def _words(scored: Scored, rows: Sequence[int], how: Explaining) -> dict[int, list[str]]:
    backbone, split = scored.trained.model.backbone, scored.split
    lengths = backbone.read_lengths(split.store.lengths[list(rows)]).astype(np.float64)
    work = np.cumsum(lengths * np.minimum(lengths, _TRIALS)) * backbone.token_work
    wanted = {row for row, spent in zip(rows, work, strict=True) if how.every_mistake or spent <= _EXPLAINING_WORK}
    found = {row: one for row, one in enumerate(split.examples()) if row in wanted} if split.examples else {}
    return dict(zip(found, words_behind(scored.trained, found.values(), how.scorer), strict=True))


def _texts(scored: Scored, rows: Sequence[int]) -> list[str]:
    """The texts of some rows, in rising order. Records hold none, so their tokens are joined up again."""
    split, wanted = scored.split, set(rows)
    if split.examples:
        found = (example for row, example in enumerate(split.examples()) if row in wanted)
        return [
            example.text_a if example.text_b is None else f"{example.text_a}\n\n{example.text_b}" for example in found
        ]
    tokenizer = scored.trained.model.backbone.tokenizer
    batch = split.store.rows(np.array(rows), int(split.store.lengths.max()))
    return [tokenizer.decode(ids[:length]) for ids, length in zip(batch["input_ids"], batch["lengths"], strict=True)]
