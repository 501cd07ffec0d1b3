"""`report.html`, and the last lines on the terminal."""

import html
import logging
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from processors import files
from xltune import console
from xltune.report import Contender, Report, render
from xltune.results.comparison import COMPARISON, as_table
from xltune.session import Session
from xltune.settings.parsing import Settings, command, over, storable
from xltune.stages.dump import teacher_fingerprint
from xltune.stages.evaluate import Scored
from xltune.storage.run_folder import RunRecord

log = logging.getLogger("xltune")


def report(session: Session, scored: Scored) -> None:
    if not session.workers.is_chief:
        return
    stored = _comparison(session)
    current = stored.get("teacher") == teacher_fingerprint(scored.model, scored.weights)
    path = posixpath.join(session.settings.output_dir, "report.html")
    page = write_report(path, scored, session.folder.record, session.settings, _contenders(stored) if current else [])
    session.written["Report"] = path
    if console.in_notebook():
        from IPython.display import display

        frame = f'<iframe sandbox srcdoc="{html.escape(page)}" style="width:100%;height:720px;border:0"></iframe>'
        display({"text/html": frame, "text/plain": path}, raw=True)


def write_report(
    path: str, scored: Scored, record: RunRecord | None, settings: Settings, comparison: Sequence[Contender]
) -> str:
    backbone, task, split = scored.model.backbone, scored.model.task, scored.split
    commands = _commands(record, settings, is_student=backbone.is_student)
    flags = {name: value for one in commands for name, value in one.items()}
    source = flags.get("train_file") or flags.get("dev_file")
    same_dev = record is not None and (backbone.is_student or record.dev_fingerprint == split.store.fingerprint)
    history = record.history if record and same_dev else []
    page = render(
        Report(
            title=posixpath.basename(source or "Evaluation") if task.name == "custom" else task.name,
            model=backbone.title + (f" from {flags['init_checkpoint']}" if "init_checkpoint" in flags else ""),
            kind=task.kind,
            labels=task.labels,
            metric=task.metric,
            results=scored.results,
            logits=scored.logits,
            targets=scored.targets,
            threshold=settings.prediction.predict_threshold,
            lengths=split.full_lengths,
            max_seq_length=backbone.max_seq_length,
            texts=lambda rows: _texts(scored, rows),
            ids=list(split.ids()),
            train_loss=[(int(step), loss) for step, loss in record.train_loss] if record else [],
            dev_history=[(int(scores["global_step"]), scores) for scores in history],
            notes=scored.notes,
            comparison=comparison,
            command="\n".join(map(command, commands)),
            seed=settings.training.seed,
        )
    )
    files.write_text(path, page)
    return page


def summarise(session: Session, seconds: float) -> None:
    if not session.workers.is_chief:
        return
    lines = [f"\nFinished in {console.duration(seconds)}."]
    pretrained = session.results.get("pretrained", {})
    changes = [
        f"{name} {pretrained[f'initial_{name}']:.4f} to {pretrained[name]:.4f}"
        for name in ("masked_lm_loss", "masked_lm_accuracy")
        if name in pretrained
    ]
    scores = [
        f"{name.removeprefix('eval_')} {value:.4f}"
        for name, value in sorted(session.results.items())
        if name.startswith("eval_")
    ]
    lines += [f"{title}: {', '.join(shown)}" for title, shown in (("Pretraining", changes), ("Dev", scores)) if shown]
    if "student" in session.results:
        stored = _comparison(session)
        lines.append(as_table(_contenders(stored), stored["metric"]))
    lines += [f"{what}: {path}" for what, path in session.written.items()]
    log.info("\n".join(lines))


def _commands(record: RunRecord | None, settings: Settings, *, is_student: bool) -> list[dict[str, Any]]:
    """The flags of the calls that repeat a result: the one that fine-tuned, if that was an earlier one, and this."""
    this_call = storable(settings.given)
    if not record or not record.steps or (is_student and not settings.stages.do_distill):
        return [this_call]
    if settings.stages.do_train:
        return [over(this_call, record.flags)]
    return [record.flags | {"do_train": True}, this_call]


def _comparison(session: Session) -> dict[str, Any]:
    return files.read_stamp(posixpath.join(session.settings.student_dir, COMPARISON))


def _contenders(stored: dict[str, Any]) -> list[Contender]:
    return [Contender(**fields) for fields in stored["models"]]


def _texts(scored: Scored, rows: Sequence[int]) -> list[str]:
    """The texts of some rows, in rising order. Records hold none, so their tokens are joined up again."""
    split, wanted = scored.split, set(rows)
    if split.examples:
        found = (example for row, example in enumerate(split.examples()) if row in wanted)
        return [
            example.text_a if example.text_b is None else f"{example.text_a}\n\n{example.text_b}" for example in found
        ]
    tokenizer = scored.model.backbone.featurizer.tokenizer
    batch = split.store.rows(np.array(rows), int(split.store.lengths.max()))
    texts = []
    for ids, length in zip(batch["input_ids"], batch["lengths"], strict=True):
        pieces = [tokenizer.tokens[i] for i in ids[:length] if i < len(tokenizer.tokens) and i != tokenizer.cls_id][:-1]
        marks_starts = any(piece.startswith("▁") for piece in pieces)
        texts.append("".join(pieces).replace("▁", " ").strip() if marks_starts else " ".join(pieces).replace(" ##", ""))
    return texts
