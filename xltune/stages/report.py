"""`report.html`, and the last lines on the terminal."""

import html
import logging
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from data import files
from xltune import console
from xltune.report import Contender, Report, render
from xltune.results.comparison import as_table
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
    flags = storable(settings.given)
    if record and not settings.stages.do_train:  # the command that repeats a run starts with its training
        flags = over(flags, record.flags) | {"do_train": not backbone.is_student or settings.stages.do_distill}
    source = flags.get("train_file") or flags.get("dev_file")
    same_dev = record is not None and (backbone.is_student or record.dev_fingerprint == split.store.fingerprint)
    page = render(
        Report(
            title=posixpath.basename(source) if source and task.name == "custom" else task.name,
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
            dev_history=[(int(scores["global_step"]), scores) for scores in record.history]
            if record and same_dev
            else [],
            notes=scored.notes,
            comparison=comparison,
            command=command(
                {name: value for name, value in flags.items() if value is not False or not name.startswith("do_t")}
            ),
            seed=settings.training.seed,
        )
    )
    files.write_text(path, page)
    return page


def summarise(session: Session, seconds: float) -> None:
    if not session.workers.is_chief:
        return
    lines = [f"\nFinished in {console.duration(seconds)}."]
    for title, scores in (("Pretraining", session.results.get("pretrained", {})), ("Dev", session.results)):
        shown = [
            f"{name.removeprefix('eval_')} {value:.4f}"
            for name, value in sorted(scores.items())
            if isinstance(value, float)
        ]
        lines += [f"{title}: {', '.join(shown)}"] * bool(shown)
    if "student" in session.results:
        stored = _comparison(session)
        lines.append(as_table(_contenders(stored), stored["metric"]))
    lines += [f"{what}: {path}" for what, path in session.written.items()]
    log.info("\n".join(lines))


def _comparison(session: Session) -> dict[str, Any]:
    return files.read_stamp(posixpath.join(session.student_dir, "comparison.json"))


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
