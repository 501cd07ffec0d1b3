"""The rows of a labelled table that the page walks through."""

from xltune.labelling.pool import Pool
from xltune.labelling.sample_reader import SampleReader
from xltune.linear.blocks import Block, Vectors, tfidf
from xltune.linear.doubts import doubtful_rows
from xltune.processors import Example, Task, UserError
from xltune.processors.duplicates import text_digest

_FEWEST_ROWS = 10


def suspects_of(pool: Pool, reader: SampleReader) -> list[tuple[Example, list[str]]]:
    """As `--do_audit` finds them, each with the labels that it would have instead.

    The encoder has a say only if there was time for it to read every row.
    """
    if len(pool.table) < _FEWEST_ROWS:
        raise UserError(
            f"Every text has a label, and to judge each by the others takes {_FEWEST_ROWS} rows. Give texts to label "
            "with --unlabeled_file."
        )
    kind = "multilabel" if isinstance(pool.table[0].label, tuple) else "classification"
    task, sample = Task.of_kind("custom", kind, tuple(pool.classes), pairs=False), reader.sample(pool.classes)
    rows = [sample.rows.get(text_digest(example), -1) for example in pool.table]
    blocks: list[Block | None] = [
        None if -1 in rows else Vectors(reader.vectors()[0][rows]),
        tfidf(pool.table, [], task),
    ]
    worst, _, guesses = doubtful_rows(pool.table, [block for block in blocks if block], task, pool.seed)
    answers = task.rules.answers(guesses, task.labels)
    return [(pool.table[row], one if isinstance(one, list) else [one]) for row, one in zip(worst, answers, strict=True)]
