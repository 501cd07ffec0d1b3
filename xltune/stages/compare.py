"""`--compare`: models side by side. Each is scored afresh, on rows that none of them was trained on."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from xltune.comparing import display
from xltune.comparing.contenders import Contender, Replies, open_contenders, replies_of, shared_rows, with_rows
from xltune.comparing.targets import Compared
from xltune.predictor.decision import Decider
from xltune.predictor.text_predictor import TextPredictor
from xltune.processors import Example, Task, UserError, files
from xltune.report.prediction_files import as_text, label_cell, write_table
from xltune.runs.locks import locked
from xltune.runs.ownership import Written, protect_inputs
from xltune.runs.run_record import RunRecord
from xltune.runs.score_files import SCORES
from xltune.runs.written import guarding_writes
from xltune.settings.groups import Folders
from xltune.settings.parsing import FLAGS, Settings, input_paths

CHANGED_ROWS = "changed_rows.csv"
_NO_ROWS = "No held-out row is new to all of these models"


@dataclasses.dataclass(frozen=True)
class _Answered:
    """What is kept of a model, so that only one is in memory at a time."""

    deciders: dict[str, Decider]
    metrics: dict[str, str]  # of its further targets
    replies: Replies
    facts: dict[str, float]


def compare(settings: Settings, load: Callable[[str], TextPredictor]) -> dict[str, Any]:
    """Prints the tables, writes the changed rows, and returns the figures."""
    folders = [os.path.expanduser(folder) for folder in settings.iterating.compare or ()]
    if len(set(folders)) < len(folders):
        raise UserError("--compare names a folder twice. Give each model once.")
    contenders = open_contenders(folders)
    labels = tuple(dict.fromkeys(label for one in contenders for label in one.task.labels))
    task = dataclasses.replace(contenders[0].task, labels=labels)
    with guarding_writes():
        protect_inputs({path: flag for flag, path in input_paths(settings.given)})
        written = Written(settings.folders.output_dir or _own_folder(contenders))
        written.check(CHANGED_ROWS)
        contenders = [with_rows(one, task, settings) for one in contenders]
        source = next((one for one in reversed(contenders) if one.rows), contenders[-1])
        rows = shared_rows(contenders, source, of_one_file=settings.data.dev_file is not None)
        if not rows[source.folder]:
            if settings.iterating.fail_if_worse or settings.data.dev_file is not None:
                raise UserError(f"{_NO_ROWS}, so they cannot be judged. Give newly labelled rows as --dev_file.")
            written.remove([CHANGED_ROWS] if files.exists(written.path(CHANGED_ROWS)) else [])
            return _by_own_scores(contenders, load)
        answered = {one.folder: _answered(one, load(one.folder), rows[one.folder]) for one in contenders}
        targets = dict(_targets(task, source, rows[source.folder], [*answered.values()]))
        found = _print_figures(contenders, answered, targets)
        _write_changed_rows(written, folders, source, rows[source.folder], targets)
    return _with_verdict(found, folders, must_hold=settings.iterating.fail_if_worse)


def _own_folder(contenders: Sequence[Contender]) -> str:
    """The last run's. An export is passed on to others, so it gets no texts."""
    runs = [one.folder for one in contenders if not one.origin.record.is_finished_model]
    return next((folder for folder in reversed(runs) if not files.is_read_only(folder)), os.curdir)


def _answered(one: Contender, model: TextPredictor, rows: Sequence[Example]) -> _Answered:
    replies, speed = replies_of(one, model, rows)
    metrics = {target.name: target.metric for target in (model.table.further if model.table else ())}
    return _Answered(model.deciders, metrics, replies, {"megabytes": model.megabytes, "texts_per_second": speed})


def _targets(
    task: Task, source: Contender, rows: Sequence[Example], models: Sequence[_Answered]
) -> Iterator[tuple[str, Compared]]:
    """The first, and each further one that all the models have, as the same kind of task."""
    for number, name in enumerate(["", *source.further]):
        deciders = [one.deciders[name] for one in models if name in one.deciders]
        if len(deciders) < len(models) or len({one.kind.name for one in deciders}) > 1:
            continue
        own = Task("custom", deciders[0].kind.name, (), models[0].metrics[name], task.pairs) if name else task
        labels = [row.row.further[number - 1] if name else row.label for row in rows]
        if compared := Compared.of(own, labels, deciders, [one.replies[name] for one in models]):
            yield name, compared


def _print_figures(
    contenders: Sequence[Contender], answered: Mapping[str, _Answered], targets: Mapping[str, Compared]
) -> dict[str, Any]:
    folders, flags, found, worse = [*answered], _differing_flags(contenders), {}, []
    for name, compared in targets.items():
        results, classes = dict(zip(folders, compared.results(), strict=True)), compared.classes()
        results = {folder: one | ({} if name else answered[folder].facts) for folder, one in results.items()}
        found[name] = {"rows": len(compared.places), "runs": results, "classes": classes}
        worse += [f"{name}: {loss}" if name else loss for loss in compared.losses(results[folders[-1]]["interval"])]
        parts = [f"The target {name}"] if name else []
        parts.append(display.models_table({} if name else flags, results))
        parts += [display.classes_table(folders, classes)] if classes else []
        scored = f"Scores are on {len(compared.places):,} rows that no model was trained on."
        parts.append("\n".join([scored, *display.differences(compared.task.metric, results)]))
        print(*parts, sep="\n\n", end="\n\n")
    if folded := [one.folder for one in contenders if one.folds]:
        print(f"For {', '.join(folded)}, each training row is answered by a fold that did not learn it.")
    first, last = (answered[folder].deciders for folder in (folders[0], folders[-1]))
    worse += [f"It no longer has the target {name!r}." for name in first if name not in last]
    if others := sorted({name for one in answered.values() for name in one.deciders} - set(targets)):
        print(f"Not compared, for lack of labels or of answers from every model: {', '.join(others)}.")
    return found.pop("") | {"flags": flags, "targets": found, "worse": worse}


def _write_changed_rows(
    written: Written,
    folders: Sequence[str],
    source: Contender,
    rows: Sequence[Example],
    targets: Mapping[str, Compared],
) -> None:
    columns = source.origin.record.columns
    named = {name or str(columns.get("label", "label")): one for name, one in targets.items()}
    table = list(display.changed_rows(folders, rows, named, pairs=source.task.pairs))
    separator = columns.get("label_separator", ",")

    def cell(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, float) else as_text(label_cell(value, value, separator))

    with locked(written.folder):
        write_table(written.path(CHANGED_ROWS), (list(map(cell, row)) for row in table))
    print(f"{len(table) - 1:,} answers changed: {written.path(CHANGED_ROWS)}", flush=True)


def _with_verdict(found: dict[str, Any], folders: Sequence[str], *, must_hold: bool) -> dict[str, Any]:
    first, last = folders[0], folders[-1]
    verdict = "\n  ".join([f"{last} is worse than {first}.", *found["worse"]])
    if found["worse"] and must_hold:
        raise UserError(verdict)
    print(verdict if found["worse"] else f"These rows show no place where {last} is worse than {first}.", flush=True)
    return found


def _by_own_scores(contenders: Sequence[Contender], load: Callable[[str], TextPredictor]) -> dict[str, Any]:
    results, flags = {}, _differing_flags(contenders)
    for one in contenders:
        model, stored = load(one.folder), files.read_stamp(files.join(one.folder, SCORES))
        scores = {
            name: value for name, value in stored.items() if name.startswith("eval_") and isinstance(value, float)
        }
        results[one.folder] = scores | (
            _answered(one, model, one.rows).facts if one.rows else {"megabytes": model.megabytes}
        )
    note = f"{_NO_ROWS}, so each score is on other rows. For a fair comparison, add --dev_file."
    print(display.models_table(flags, results), note, sep="\n\n", flush=True)
    return {"rows": 0, "flags": flags, "runs": results}


def _differing_flags(contenders: Sequence[Contender]) -> dict[str, list[Any]]:
    """An export keeps none of the flags that it was trained with."""

    def flags_of(record: RunRecord) -> dict[str, Any]:
        own = {name[2:]: value for name, value in record.identity.items() if record.is_distilled and name[:2] == "--"}
        return record.flags | own

    every = [None if one.origin.record.is_finished_model else flags_of(one.origin.record) for one in contenders]
    runs = [flags for flags in every if flags is not None]
    names = [name for name, flag in FLAGS.items() if flag.group is not Folders]
    differing = [name for name in names if any(flags.get(name) != runs[0].get(name) for flags in runs)]
    return {name: [(flags or {}).get(name) for flags in every] for name in differing}
