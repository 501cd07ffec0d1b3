"""`report.html`."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from xltune import console
from xltune.distillation.teacher_and_student import Comparison, Distilled, student_title
from xltune.processors import files
from xltune.processors.corpus import parts_of
from xltune.report import Report, Suspect, render
from xltune.runs.plan.recall import repeating_commands
from xltune.runs.run_record import RunRecord, read_record
from xltune.runs.student_folders import student_folders
from xltune.scoring import sentences
from xltune.scoring.goals import coverage_of
from xltune.settings.parsing import command
from xltune.stages import Call
from xltune.training.evaluation import Scored

_EXPLAINING_WORK = 4e11  # tokens times parameters: a few seconds on two cores
_TRIALS = 48  # about the most texts that explaining one takes


def report(call: Call, scored: Scored | None, student: Distilled | None, suspects: list[Suspect] | None) -> None:
    settings = call.settings
    if not call.is_chief:
        return
    if student:
        comparison = _students_of(call, student.record.identity["teacher"])
        call.summary.lines += [comparison.as_table()] if comparison else []
        commands = repeating_commands(settings, student.record)
        _write(student.folder, call, student.scored, student.record, comparison, commands)
    if scored:
        record, folds = read_record(settings.model_dir), call.summary.results.get("folds")
        commands = repeating_commands(settings, None if record and record.is_distilled else record)
        path = _write(
            settings.output_dir,
            call,
            scored,
            record,
            _students_of(call, scored.trained.logits_fingerprint),
            commands,
            suspects=suspects,
            cross_validation=sentences.of_folds(folds) if folds and not scored.held.is_of_folds else "",
            words=lambda rows: _words(call, scored, rows),
        )
        call.summary.wrote("Report", path)
        _show_in_notebook(path)


def _write(
    folder: str,
    call: Call,
    scored: Scored,
    record: RunRecord | None,
    comparison: Comparison | None,
    commands: Sequence[dict[str, Any]],
    **more: Any,
) -> str:
    """`commands` are the flags of the calls that repeat the result. Returns the page's path."""
    trained, split = scored.trained, scored.split
    backbone, task = trained.model.backbone, trained.model.task
    flags = {name: value for one in commands for name, value in one.items()}
    source = flags.get("train_file") or flags.get("dev_file")
    source = source[0] if isinstance(source, list | tuple) else source
    same_dev = record is not None and (record.is_distilled or record.dev_fingerprint == split.store.fingerprint)
    start = f" from {flags['init_checkpoint']}" if "init_checkpoint" in flags else ""
    ngrams = ", with n-grams, which the training curves leave out" if trained.model.head.ngrams else ""
    contents = Report(
        title=files.name_of(source or "Evaluation") if task.name == "custom" else task.name,
        model=(student_title(backbone) if record and record.is_distilled else backbone.title) + start + ngrams,
        fingerprint=trained.fingerprint,
        outcome=scored.outcome,
        unknown_label=trained.rule.unknown_label,
        results=scored.results,
        threshold=trained.thresholds,
        sentences=[*filter(None, scored.sentences)],
        coverage=coverage_of(trained.decider, scored.held) if "handover" in task.rules.sections else None,
        baselines=scored.baselines,
        lengths=split.full_lengths,
        max_seq_length=backbone.record_length,
        length_flag=backbone.length_flag,
        texts=lambda rows: _texts(scored, rows),
        ids=list(split.ids()),
        train_loss=[(int(step), loss) for step, loss in record.train_loss] if record else [],
        dev_history=[(int(one["global_step"]), one) for one in record.history] if record and same_dev else [],
        notes=scored.notes,
        comparison=comparison.models if comparison else [],
        command="\n".join(map(command, commands)),
        seed=call.settings.training.seed,
        **more,
    )
    files.write_text(path := files.join(folder, "report.html"), render(contents))
    return path


def _students_of(call: Call, teacher: str) -> Comparison | None:
    return Comparison.of_students(student_folders(call.settings.output_dir), teacher, call.settings.export_dir)


def _show_in_notebook(path: str) -> None:
    if console.in_notebook():
        from IPython.display import display

        page = html.escape(files.read_bytes(path).decode())
        frame = f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'
        display({"text/html": frame, "text/plain": path}, raw=True)


def _words(call: Call, scored: Scored, rows: Sequence[int]) -> dict[int, list[str]]:
    """For every row with --explain, and else for as many as are cheap."""
    backbone, split, is_asked = scored.trained.model.backbone, scored.split, call.settings.prediction_columns.explain
    # The original scripts' commands do no work that they did not ask for.
    is_usual = call.plan.has_baselines and not call.settings.hardware.uses_tpu
    if not (is_asked or is_usual) or scored.held.is_of_folds:  # a fold's model, which made the mistake, is gone
        return {}
    lengths = backbone.read_lengths(split.store.lengths[list(rows)]).astype(np.float64)
    work = np.cumsum(lengths * np.minimum(lengths, _TRIALS)) * backbone.token_work
    wanted = {row for row, spent in zip(rows, work, strict=True) if is_asked or spent <= _EXPLAINING_WORK}
    found = {row: one for row, one in enumerate(split.examples()) if row in wanted} if split.examples else {}
    return dict(zip(found, call.scorer.words_behind(scored.trained, found.values()), strict=True))


def _texts(scored: Scored, rows: Sequence[int]) -> list[str]:
    """The texts of some rows, in rising order. Records hold none, so their tokens are joined up again."""
    split, wanted = scored.split, set(rows)
    if split.examples:
        return ["\n\n".join(parts_of(example)) for row, example in enumerate(split.examples()) if row in wanted]
    tokenizer = scored.trained.model.backbone.tokenizer
    batch = split.store.rows(np.array(rows), int(split.store.lengths.max()))
    return [tokenizer.decode(ids[:length]) for ids, length in zip(batch["input_ids"], batch["lengths"], strict=True)]
