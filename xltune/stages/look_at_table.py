"""After training on a table: `split.csv`, and for `--auto` the leaks and the columns that would help."""

import itertools
import logging
from collections.abc import Iterator

import numpy as np

from xltune.findings.table_findings import FINDINGS, table_findings
from xltune.linear.out_of_fold import ONLY_TEACHES
from xltune.processors import Example, files
from xltune.report.prediction_files import as_text, write_table
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import AUTO
from xltune.scoring.held_out import HeldOut
from xltune.stages import Call
from xltune.training.finishing import Folded

log = logging.getLogger("xltune")
SPLIT = "split.csv"


def look_at_table(call: Call, folded: Folded | None) -> None:
    settings, texts = call.settings, call.texts
    if (
        not (call.training and call.is_chief and "train" in texts.source_of("train").tables)
        or call.summary.is_unfinished
    ):
        return
    header = [("id", "side", "fold")]
    write_table(files.join(settings.output_dir, SPLIT), itertools.chain(header, _sides(call, folded)))
    if not files.file_in(settings.model_dir, AUTO):
        return
    found = table_findings(texts.whole_training_data(), settings.training.seed, _of_run(call))
    files.write_json(files.join(settings.output_dir, FINDINGS), found)
    call.summary.results |= found
    for leak in found["leaks"]:
        log.warning(leak["message"])
    if "helpful_columns" in found:
        log.info("%s", found["helpful_columns"]["message"])


def _sides(call: Call, folded: Folded | None) -> Iterator[tuple[str, str, str]]:
    """A line for each row of the training files, in their order."""
    texts, count = call.texts, call.settings.iterating.folds or 1

    def line(one: Example, side: str, fold: int = ONLY_TEACHES) -> tuple[tuple[int, int], tuple[str, str, str]]:
        is_tested = fold != ONLY_TEACHES
        side = ("latest" if "time" in texts.columns else "folds") if is_tested else side
        return one.row.place, (as_text(one.id), side, str(fold % count + 1) if is_tested else "")

    folds = folded.folds.tolist() if folded else itertools.repeat(ONLY_TEACHES)
    lines = [line(one, "train", fold) for one, fold in zip(texts.stream("train")(), folds, strict=False)]
    lines += [line(one, "train") for one in texts.partly_labelled("train")]
    lines += [line(one, "unlabeled") for one in texts.blank_rows()]
    if texts.held_out:
        lines += [line(one, "dev") for one in itertools.chain(texts.stream("dev")(), texts.partly_labelled("dev"))]
    return (cells for _, cells in sorted(lines))


def _of_run(call: Call) -> dict[tuple[int, int], np.ndarray]:
    model = RunFolder(call.settings.model_dir).finished
    if not (held := HeldOut.stored_in(model.path).get("train") if model else None):
        return {}
    examples = itertools.compress(call.texts.stream("train")(), np.bincount(held.rows))
    return {one.row.place: logits for one, logits in zip(examples, held.logits, strict=True)}
