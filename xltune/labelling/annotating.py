"""The work behind the page. The server only hands out questions that are ready, so no answer waits for a model."""

import contextlib
import logging
import socket
from collections.abc import Callable, Sequence

from xltune.labelling.annotation_file import AnnotationFile, write_corrections
from xltune.labelling.annotation_server import serving
from xltune.labelling.estimate import estimate
from xltune.labelling.learner import Learner
from xltune.labelling.next_rows import for_a_person
from xltune.labelling.pool import Pool, labels_of
from xltune.labelling.sample_reader import SampleReader
from xltune.labelling.sitting import Question, Sitting
from xltune.processors import Example, UserError, marks
from xltune.processors.duplicates import text_digest

log = logging.getLogger("xltune")

_KEYS = 9  # the labels that have a key each
_READY = 100  # questions
_READING_SECONDS = 4.0  # between two rounds of learning
_FEWEST_OPEN = 1000  # texts that are encoded and wait for a label


def label_pool(pool: Pool, reader: SampleReader, file: AnnotationFile, listener: socket.socket) -> None:
    """`pool` is without the answers in `file`. While the person labels, more of it is encoded."""
    sitting = Sitting(file, dict(pool.classes))

    def relearn() -> None:
        now = pool.with_answers(one for one in sitting.answers() if text_digest(one.example) in pool.digests)
        learner = Learner(reader.sample(now.classes), now.answers)
        picks, found = for_a_person(learner, _READY), estimate(learner)
        questions = (
            Question(learner.sample.examples[pick.row], pick.chosen_as, learner.likeliest(pick.row, _KEYS))
            for pick in picks
        )
        is_last = len(picks) < _READY and reader.done == reader.total
        sitting.offer(questions, [found.of_accuracy, found.of_more_labels], is_last=is_last)

    def read_more() -> bool:
        wanted = min(reader.total, max(reader.enough, len(pool.answers) + len(sitting.answers()) + _FEWEST_OPEN))
        if reader.done >= wanted:
            return False
        reader.read(wanted if reader.done < reader.enough else wanted + _FEWEST_OPEN, _READING_SECONDS)
        return True

    _serve(sitting, listener, relearn, read_more)


def check_suspects(
    pool: Pool,
    suspects: Sequence[tuple[Example, Sequence[str]]],
    file: AnnotationFile,
    listener: socket.socket,
    corrections: str,
) -> int:
    """Each suspect comes with the labels that it would have instead. Returns how many rows are now corrected."""
    sitting = Sitting(file, dict(pool.classes))
    questions = [
        Question(example, marks.SUSPECT, [*dict.fromkeys([*instead, *labels, *pool.classes])][:_KEYS], labels)
        for example, instead in suspects
        for labels in [labels_of(example)]
    ]

    def keep_corrections() -> None:
        answers = sitting.answers()
        left = len({one.key for one in questions} - {text_digest(answer.example) for answer in answers})
        count = write_corrections(corrections, pool, answers)
        status = [f"{left:,} suspect labels are left, the worst first.", f"Corrected so far: {count:,}."]
        sitting.offer(questions, status, is_last=True)

    _serve(sitting, listener, keep_corrections, lambda: False)
    return write_corrections(corrections, pool, sitting.answers())


def _serve(sitting: Sitting, listener: socket.socket, update: Callable[[], None], do_more: Callable[[], bool]) -> None:
    """Until Finish is pressed on the page, or Ctrl-C here."""
    update()
    with serving(sitting, listener) as address, contextlib.suppress(KeyboardInterrupt):
        print(f"Label the texts at {address}", flush=True)
        log.info("Each answer is saved at once. Press Finish on the page, or Ctrl-C here, when you have had enough.")
        while not sitting.is_finished.is_set():
            try:
                if do_more() or sitting.has_changed.wait(0.2):
                    sitting.has_changed.clear()
                    update()
            except UserError as error:  # such as a file that is being edited. No answer is lost, so the page goes on.
                log.warning("%s", error)
                sitting.has_changed.wait(10)
