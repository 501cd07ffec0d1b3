"""`--predict_file=-`: standard input to standard output. It writes to no folder, so any number can run at once."""

import dataclasses
import os
import sys

from xltune.explanation import explain, leading_words, parts_of
from xltune.model.in_process import Runner
from xltune.model.trained import Trained
from xltune.processors import TableOptions
from xltune.processors.standard_input import SOURCE, chunks_of_input
from xltune.report.kept_columns import kept_cells
from xltune.report.prediction_files import PredictionTable, csv_lines
from xltune.runs.plan.call_plan import Plan


def stream(plan: Plan, trained: Trained) -> None:
    task, flags, columns = trained.model.task, plan.settings.prediction_columns, plan.data.columns or {}
    table = PredictionTable(trained, flags, columns.get("label_separator", ","))
    runner = Runner(trained.model.backbone, trained.model.network, trained.weights)
    options = TableOptions(**dataclasses.asdict(plan.settings.table))
    for number, chunk in enumerate(chunks_of_input(options, task, columns)):
        kept = kept_cells(flags.keep_columns, chunk.cells, [one.id for one in chunk.examples].__iter__, SOURCE)
        items = [*map(parts_of, chunk.examples)]
        trained.check_finite(logits := runner.logits(items))
        words = (
            leading_words(one, task.rules) for one in explain(items, runner.logits, task.rules, trained.thresholds)
        )
        header = [] if number else [table.header(kept.names)]
        try:
            sys.stdout.buffer.write(
                "".join(csv_lines([*header, *table.rows(kept, logits, words)])).encode(errors="replace")
            )
            sys.stdout.buffer.flush()
        except BrokenPipeError:  # the reader, such as `head`, has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
