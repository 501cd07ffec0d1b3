"""`report.html`, and the step that it advises as the last lines of the call."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xltune import console
from xltune.distillation.teacher_and_student import Comparison, Distilled, student_title
from xltune.findings.table_findings import FINDINGS
from xltune.processors import files
from xltune.processors.corpus import parts_of
from xltune.report import Report, Suspect, render, render_unmeasured
from xltune.report.commands import Commands
from xltune.report.grading import grade
from xltune.report.next_step import next_step
from xltune.runs.labelling_files import labelling_facts, table_of
from xltune.runs.plan.recall import repeating_commands
from xltune.runs.run_record import AUTO, RunRecord, read_record
from xltune.runs.student_folders import student_folders
from xltune.scoring import offers
from xltune.stages import Call
from xltune.training.evaluation import Scored

_EXPLAINING_WORK = 4e11  # tokens times parameters: a few seconds on two cores
_TRIALS = 48  # about the most texts that explaining one takes


def report(call: Call, scored: Scored | None, student: Distilled | None, suspects: list[Suspect] | None) -> None:
    if not call.is_chief:
        return
    if student:
        _of_student(call, student)
    if scored:
        _of_model(call, scored, suspects)
    elif call.training and not call.summary.is_unfinished and (facts := labelling_facts(call.plan.run_flags)):
        page = render_unmeasured(_title(call, call.plan.run_flags), facts, Commands.of([], _folders(call)))
        _publish(call, page)


def _of_student(call: Call, student: Distilled) -> None:
    comparison = _students_of(call, student.record.identity["teacher"])
    call.summary.lines += [comparison.as_table()] if comparison else []
    commands = Commands.of(repeating_commands(call.settings, student.record), {"output_dir": student.folder})
    _write(student.folder, render(_contents(call, student.scored, student.record, comparison, commands)))


def _of_model(call: Call, scored: Scored, suspects: list[Suspect] | None) -> None:
    settings, record = call.settings, read_record(call.settings.model_dir)
    contents = _contents(
        call,
        scored,
        record,
        _students_of(call, scored.trained.logits_fingerprint),
        _commands(call, record),
        suspects=suspects,
        findings=files.read_stamp(files.join(settings.output_dir, FINDINGS)),
        labelling=labelling_facts(call.plan.run_flags),
        feature_columns=[one.name for one in call.texts.features],
        is_split_from_table="dev" not in call.texts.source_of("dev").tables,
        words=lambda rows: _words(call, scored, rows),
    )
    _publish(call, render(contents))
    if call.plan.has_baselines and not call.summary.is_unfinished:  # the original scripts' commands get no advice
        step = next_step(contents, verdict := grade(contents))
        call.summary.what_next = [f"{verdict.title}.", *step.as_lines()]


def _commands(call: Call, record: RunRecord | None) -> Commands:
    settings = call.settings
    repeating = repeating_commands(settings, None if record and record.is_distilled else record)
    if not record or record.is_finished_model:
        return Commands(repeating=repeating)
    has_own_table = not (record.is_distilled or table_of(record.flags))
    auto = files.read_stamp(files.join(settings.model_dir, AUTO))
    return Commands.of(repeating, _folders(call), record.flags if has_own_table else {}, auto)


def _folders(call: Call) -> dict[str, str]:
    folders = {"output_dir": call.settings.output_dir, "model_dir": call.settings.model_dir}
    return folders if len(files.distinct(folders.values())) > 1 else {"output_dir": folders["output_dir"]}


def _contents(
    call: Call, scored: Scored, record: RunRecord | None, comparison: Comparison | None, commands: Commands, **more: Any
) -> Report:
    trained, split = scored.trained, scored.split
    backbone, task, head = trained.model.backbone, trained.model.task, trained.model.head
    flags = {name: value for one in commands.repeating for name, value in one.items()}
    same_dev = record is not None and (record.is_distilled or record.dev_fingerprint == split.store.fingerprint)
    start = f" from {flags['init_checkpoint']}" if "init_checkpoint" in flags else ""
    network = student_title(backbone) if record and record.is_distilled else backbone.title
    return Report(
        title=_title(call, flags) if task.name == "custom" else task.name,
        model=network + start + (", with n-grams" if head.ngrams else ""),
        fingerprint=trained.fingerprint,
        outcome=scored.outcome,
        without_rule=scored.without_rule,
        decider=trained.decider,
        results=scored.results,
        method=scored.method,
        cross_validation=scored.cross_validation,
        coverage=offers.accuracy_offers(trained.decider, scored.held),
        shortlist=None if trained.threshold else offers.shortlist(scored.outcome, scored.held, head.thresholds),
        baselines=scored.baselines,
        growth=scored.growth,
        lengths=split.full_lengths,
        max_seq_length=backbone.record_length,
        length_flag=backbone.length_flag,
        texts=lambda rows: _texts(scored, rows),
        ids=list(split.ids()),
        train_loss=[(int(step), loss) for step, loss in record.train_loss] if record else [],
        dev_history=[(int(one["global_step"]), one) for one in record.history] if record and same_dev else [],
        notes=scored.notes,
        comparison=comparison.models if comparison else [],
        commands=commands,
        seed=call.settings.training.seed,
        **more,
    )


def _title(call: Call, flags: Mapping[str, Any]) -> str:
    """The user's own file. A model from names has learnt a table that xltune made, so it goes by its folder."""
    source = call.settings.output_dir if table_of(flags) else flags.get("train_file") or flags.get("dev_file")
    return files.name_of(files.final_path(source[0] if isinstance(source, list | tuple) else source or "Evaluation"))


def _publish(call: Call, page: str) -> None:
    call.summary.wrote("Report", path := _write(call.settings.output_dir, page))
    _show_in_notebook(path)


def _write(folder: str, page: str) -> str:
    files.write_text(path := files.join(folder, "report.html"), page)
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


def _texts(scored: Scored, rows: Sequence[int]) -> list[Sequence[str]]:
    """The texts of some rows, in rising order. Records hold none, so their tokens are joined up again."""
    split, wanted = scored.split, set(rows)
    if split.examples:
        return [parts_of(example) for row, example in enumerate(split.examples()) if row in wanted]
    tokenizer = scored.trained.model.backbone.tokenizer
    batch = split.store.rows(np.array(rows), int(split.store.lengths.max()))
    return [[tokenizer.decode(ids[:length])] for ids, length in zip(batch["input_ids"], batch["lengths"], strict=True)]
