"""Starting without labels: accuracy from names, after 300 suggested rows and from a teacher, and the page's speed.

    python -m benchmarks.cold_start DATA --work=FOLDER [--parts=run,names,suggested,teacher,page] [--sets=sst2,trec]

Each set's `rest.csv`, less its labels, is the pool. `run` runs the real command, and `names` scores it. `suggested`
and `teacher` go on from the vectors that it kept, with the product's own code for choosing and learning. The true
labels stand in for the person, and the teacher is simulated: it gives a wrong label for a fifth of the rows.
`--work` keeps the runs, so a part can be run again alone.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import xltune
from benchmarks.measuring import measure, print_table, xltune_command
from xltune import runtime
from xltune.api import checked_settings
from xltune.labelling.answers import Answer
from xltune.labelling.estimate import estimate
from xltune.labelling.labelling_inputs import read_inputs
from xltune.labelling.learner import Learner
from xltune.labelling.next_rows import Pick, for_a_model, for_a_person
from xltune.labelling.pool import Pool
from xltune.labelling.sample_reader import SampleReader
from xltune.labelling.training_table import with_guesses
from xltune.linear.blocks import Vectors
from xltune.linear.solver import Labelled
from xltune.processors import Example, Task, marks
from xltune.runs.labelling_files import labelling_facts
from xltune.runs.run_record import read_record

SETS = ("banking77", "clinc150", "ag_news", "sst2")
ROWS, ROUND, TEACHER_ERRORS = 300, 25, 0.2
_WORDS = {"HUM": "person", "ENTY": "entity", "DESC": "description", "NUM": "number", "LOC": "location"}


class Trial:
    """One set, with the run that the command made from its names."""

    def __init__(self, data: Path, name: str, work: Path) -> None:
        self.name, self.folder = name, work / name
        self.pool, self.test = (_table(data / "panel" / name / part) for part in ("rest.csv", "test.csv"))
        self.flags = {
            "unlabeled_file": self.folder / "pool.csv",
            "labels": ",".join(sorted(set(self.pool.label))),
            "output_dir": self.folder / "out",
        }
        self._truth = {str(row): label for row, label in enumerate(self.pool.label)}

    def run_from_names(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.pool[["text"]].to_csv(self.flags["unlabeled_file"], index_label="id")
        done = measure(xltune_command(**self.flags, auto=True))
        (self.folder / "log.txt").write_text(done.log)
        (self.folder / "cost.json").write_text(json.dumps([done.seconds, done.peak_megabytes]))

    def open_vectors(self) -> None:
        from xltune.labelling.pool_encoders import PoolEncoders

        settings = checked_settings(self.flags)
        inputs, record = read_inputs(settings, None), read_record(settings.output_dir)
        assert inputs and record
        self._start, encoders = inputs.pool, PoolEncoders(settings, inputs.pool, time.monotonic())
        reader = SampleReader(self._start, encoders)
        reader.read(labelling_facts(record.flags)["rows"], np.inf)
        self._sample = reader.sample(self._start.classes)
        self._own_vectors = lambda examples: encoders(examples, most=1)[0]
        self._of_test = self._own_vectors([Example("", text) for text in self.test.text])

    def from_names(self) -> list[str]:
        """The head is fitted again on the kept vectors. The finished model must give the same answers."""
        guesses = self._student(self._start)
        real = xltune.load(self.flags["output_dir"]).predict(self.test.text[:: len(self.test) // 100])
        assert np.mean(guesses[:: len(self.test) // 100] == np.array(real)) >= 0.98, "the finished model differs"
        seconds, megabytes = json.loads((self.folder / "cost.json").read_text())
        read = f"{len(self._sample.examples):,} of {len(self.pool):,}"
        return [
            self.name,
            f"{np.mean(guesses == self.test.label):.3f}",
            read,
            f"{seconds:.0f} s",
            f"{megabytes:,.0f} MB",
        ]

    def suggested(self) -> list[str]:
        pool = self._labelled(for_a_person, lambda one, pick: Answer(one, (self._truth[one.id],), pick.chosen_as))
        shown = estimate(Learner(self._sample, pool.answers))
        assert shown.interval
        accuracy, (low, high) = np.mean(self._student(pool) == self.test.label), shown.interval
        figures = f"{shown.accuracy:.3f} ({low:.3f} to {high:.3f})"
        return [self.name, f"{accuracy:.3f}", figures, "yes" if low <= accuracy <= high else "no"]

    def taught(self) -> list[str]:
        rng = random.Random(0)

        def answer(example: Example, pick: Pick) -> Answer:
            label = self._truth[example.id]
            if rng.random() < TEACHER_ERRORS:
                label = rng.choice([other for other in self._start.classes if other != label])
            return Answer(example, (label,), pick.chosen_as, marks.LLM)

        pool = self._labelled(for_a_model, answer)
        right = np.mean([one.labels[0] == self._truth[one.example.id] for one in pool.answers.values()])
        return [self.name, f"{right:.3f}", f"{np.mean(self._student(pool) == self.test.label):.3f}"]

    def _labelled(
        self, choose: Callable[[Learner, int], list[Pick]], answer: Callable[[Example, Pick], Answer]
    ) -> Pool:
        pool = self._start
        for _ in range(ROWS // ROUND):
            picks = choose(Learner(self._sample, pool.answers), ROUND)
            pool = pool.with_answers(answer(self._sample.examples[pick.row], pick) for pick in picks)
        return pool

    def _student(self, pool: Pool) -> np.ndarray:
        """Its answers for the test rows."""
        rows = with_guesses(pool, Learner(self._sample, pool.answers)).rows
        task = Task.of_kind("custom", "classification", tuple(pool.classes), pairs=False)
        targets = task.rules.targets([row.answer.labels[0] for row in rows], task.labels)
        labelled = Labelled(task, targets, np.array([row.weight for row in rows]))
        head = Vectors(self._own_vectors([row.answer.example for row in rows])).fit(np.arange(len(rows)), labelled)
        return np.array(task.labels)[head.logits(self._of_test).argmax(1)]


def page(data: Path, work: Path, size: int, answers: int = 100) -> list[str]:
    """Banking77's texts. Beyond those that it has, each gets a number, so that all differ."""
    rows = pd.concat([_table(data / "panel/banking77" / part) for part in ("rest.csv", "train.csv")])
    pool = rows.iloc[np.arange(size) % len(rows)].reset_index(drop=True)
    pool.loc[len(rows) :, "text"] += [f" Ref {number}" for number in range(len(rows), size)]
    truth, folder = dict(zip(pool.text.str.strip(), pool.label, strict=True)), work / f"page-{size}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    pool[["text"]].to_csv(folder / "pool.csv", index_label="id")
    flags = {"unlabeled_file": folder / "pool.csv", "labels": ",".join(sorted(set(pool.label))), "output_dir": folder}

    began, waits = time.perf_counter(), []
    process = subprocess.Popen(xltune_command(**flags, do_annotate=True), stdout=subprocess.PIPE, text=True)
    assert process.stdout
    with _asking(process.stdout.readline().split()[-1]) as ask:
        view = ask("next")
        first = time.perf_counter() - began
        for _ in range(answers):
            time.sleep(0.2)  # quicker than any person
            asked, question = time.perf_counter(), view["question"]
            view = ask("answer", key=question["key"], labels=[truth[question["text"]]])
            while not view["question"]:
                view = ask("next")
            waits.append(time.perf_counter() - asked)
        ask("finish")
    peak = os.wait4(process.pid, 0)[2].ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return [f"{size:,}", f"{first:.0f} s", f"{np.median(waits):.3f} s", f"{max(waits):.3f} s", f"{peak:,.0f} MB"]


@contextlib.contextmanager
def _asking(address: str) -> Iterator[Callable[..., dict]]:
    with contextlib.closing(http.client.HTTPConnection(address.removeprefix("http://"))) as connection:

        def ask(path: str, **body: object) -> dict:
            connection.request(
                "POST", f"/{path}", json.dumps({"tab": "a", **body}), {"Content-Type": "application/json"}
            )
            return json.load(connection.getresponse())

        yield ask


def _table(path: Path) -> pd.DataFrame:
    """TREC's labels are abbreviations, for which a user would give words."""
    return pd.read_csv(path, dtype=str, keep_default_na=False).replace({"label": _WORDS | {"ABBR": "abbreviation"}})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--sets", default=",".join(SETS))
    parser.add_argument("--parts", default="run,names,suggested,teacher,page")
    parser.add_argument("--pool_sizes", default="10000,100000")
    args = parser.parse_args()
    parts, trials = args.parts.split(","), [Trial(args.data, name, args.work) for name in args.sets.split(",")]
    if "page" in parts:
        rows = [page(args.data, args.work, int(size)) for size in args.pool_sizes.split(",")]
        print_table(["Pool", "First text", "Next text, median", "Slowest", "Memory"], rows)
    for trial in trials if "run" in parts else ():
        trial.run_from_names()
    tables = {
        "names": (["From names", "Accuracy", "Texts read", "Time", "Memory"], Trial.from_names),
        "suggested": ([f"After {ROWS} rows", "Accuracy", "Estimate shown", "Within"], Trial.suggested),
        "teacher": (["Simulated teacher", "Teacher", "Student"], Trial.taught),
    }
    if wanted := [table for part, table in tables.items() if part in parts]:
        runtime.tensorflow()
        for trial in trials:
            trial.open_vectors()
        for header, row_of in wanted:
            print_table(header, map(row_of, trials))


if __name__ == "__main__":
    main()
