"""What `--auto` needs to know of the data, and which rows its trials may see."""

import dataclasses
import random
import time
from dataclasses import dataclass

import numpy as np

from xltune.processors import Example, Task, UserError, hold_out
from xltune.processors.duplicates import text_digest
from xltune.processors.sampling import sample_by_size
from xltune.runs.texts import Texts
from xltune.settings.parsing import Settings

MOST_FOLDED_ROWS = 5000  # beyond these, a tenth of the rows is a good test, and the model hardly misses it
_SAMPLE_CHARACTERS = 6_000_000
_DEV_CHARACTERS, _SMALLEST_DEV, _LARGEST_DEV = 300_000, 200, 2000


@dataclass(frozen=True, kw_only=True)
class Survey:
    task: Task  # with the metric that suits its labels
    sample: list[Example]  # in a random order
    rows: int
    dev_rows: int | None  # None: the call has no dev data
    other_rows: int
    reading_seconds: float
    valid_fraction: float = 0.0  # that is held out of `rows`
    further: tuple[Task, ...] = ()  # the other targets
    column_fits: int = 0  # how many times other columns will be fitted

    @property
    def widest_task(self) -> Task:
        """The target with the most labels, which depends on the encoder most."""
        return max((self.task, *self.further), key=lambda task: len(task.labels))

    @property
    def is_whole(self) -> bool:
        return len(self.sample) == self.rows


def survey(settings: Settings, texts: Texts, task: Task) -> Survey:
    def count(split: str) -> int:
        return sum(1 for _ in texts.stream(split)())

    began, stages, seed = time.monotonic(), settings.stages, settings.training.seed
    sample, rows = sample_by_size(texts.stream("train"), _SAMPLE_CHARACTERS, seed)
    reading_seconds = time.monotonic() - began
    random.Random(seed).shuffle(sample)
    other_rows = rows if stages.do_dump or stages.do_distill else 0
    for is_read, split in ((stages.do_predict, "test"), (stages.do_label, "unlabeled")):
        other_rows += count(split) if is_read and texts.has(split) else 0
    metric = task.rules.suitable_metric(
        task.rules.targets([one.label for one in sample], task.labels), len(task.labels)
    )
    return Survey(
        task=dataclasses.replace(task, metric=metric) if task.name == "custom" else task,
        sample=sample[:MOST_FOLDED_ROWS],
        rows=rows,
        dev_rows=count("dev") if texts.has("dev") else None,
        other_rows=other_rows,
        reading_seconds=reading_seconds,
        further=texts.further,
        column_fits=2 + len(texts.further) if texts.features else int(len(sample[0].row.cells) > 3),
    )


def with_rows_held_out(data: Survey, texts: Texts, fraction: float | None, seed: int) -> Survey:
    """The run will hold out the same rows, and no trial sees them. By default a tenth, or fewer of a large table."""
    if fraction is None:
        characters = np.mean([len(one.text_a) + len(one.text_b or "") + 1 for one in data.sample])
        fraction = min(
            0.1, float(f"{np.clip(_DEV_CHARACTERS / characters, _SMALLEST_DEV, _LARGEST_DEV) / data.rows:.1g}")
        )
    if not fraction:
        raise UserError("--auto needs held-out rows here. Leave out --valid_fraction=0, or give --dev_file.")
    held = [*map(text_digest, hold_out(texts.corpus("train"), fraction, seed).split("dev")())]
    digests = set(held)
    sample = [example for example in data.sample if text_digest(example) not in digests]
    return dataclasses.replace(
        data, sample=sample, rows=data.rows - len(held), dev_rows=len(held), valid_fraction=fraction
    )
