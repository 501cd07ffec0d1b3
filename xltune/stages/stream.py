"""`--predict_file=-`: standard input to standard output. It writes to no folder, so any number can run at once."""

import dataclasses
import os
import sys

from xltune.predictor.explanation import leading_words
from xltune.predictor.text_predictor import TextPredictor
from xltune.processors import TableOptions, Task, UserError
from xltune.processors.corpus import parts_of
from xltune.processors.standard_input import SOURCE, chunks_of_input
from xltune.report.kept_columns import kept_cells
from xltune.report.prediction_files import PredictionTable, check_flags_fit, csv_lines
from xltune.runs.plan.call_plan import Plan


def stream(plan: Plan, task: Task, predictor: TextPredictor) -> None:
    flags, columns = plan.settings.prediction_columns, plan.data.columns or {}
    check_flags_fit(flags, task)
    table = PredictionTable(
        predictor.decider, flags, columns.get("label_separator", ","), guards_labels=False, table=predictor.table
    )
    options = TableOptions(**dataclasses.asdict(plan.settings.table))
    for number, chunk in enumerate(chunks_of_input(options, task, columns)):
        kept = kept_cells(flags.keep_columns, chunk.cells, [one.id for one in chunk.examples].__iter__, SOURCE)
        items = [*map(parts_of, chunk.examples)]
        answers = predictor.answers(items)
        words = (leading_words(one, task.rules) for one in (predictor.explain(items) if flags.explain else ()))
        header = [] if number else [table.header(kept.names, answers)]
        try:
            lines = csv_lines([*header, *table.rows(kept, answers, words)])
            sys.stdout.buffer.write("".join(lines).encode(errors="replace"))
            sys.stdout.buffer.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again as it exits
            if isinstance(error, BrokenPipeError):  # the reader, such as `head`, has all that it wants
                return
            raise UserError(
                f"Could not write the answers: {error.strerror}. If the disk is full, free some space."
            ) from None
