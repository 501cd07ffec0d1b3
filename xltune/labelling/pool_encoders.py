"""The encoders that read a pool. The first becomes the model's own, and a second one only improves the guesses."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from xltune import console
from xltune.auto import encoders
from xltune.auto.fetching import Opener
from xltune.data.cache import encode, store_of
from xltune.labelling.learner import Learner, Sample
from xltune.labelling.pool import Pool
from xltune.labelling.sample_reader import SampleReader
from xltune.model.opening import Origin
from xltune.model.text_model import WORK_A_MINUTE
from xltune.modeling.specs import EMBEDDINGS
from xltune.processors import Example, Task, files
from xltune.runs.labelling_files import LABELLING
from xltune.settings.parsing import Settings
from xltune.training.engines.which_engine import open_engine, uses_jax
from xltune.training.frozen_vectors import FrozenVectors
from xltune.training.scorer import Scorer

log = logging.getLogger("xltune")

_READING_TIME = 0.6  # the share of the budget by whose end the pool is encoded
_PAGE_SECONDS = 35.0  # the same for the page
_LEAST_SECONDS = 5.0
_FEWEST_ROWS, _FEWEST_ROWS_A_CLASS = 1500, 20  # that a large encoder must have the time for
_LEAST_BUDGET = 100  # seconds. In fewer, opening and saving a large encoder would take most of them.


class PoolEncoders(contextlib.AbstractContextManager):
    """They are opened, and the pool is encoded, only once a call turns out to need vectors."""

    def __init__(self, settings: Settings, pool: Pool, began: float, *, is_for_page: bool = False) -> None:
        """Someone waits for the page, so it gets the small encoders. Downloads do not count towards the time."""
        self._settings, self._pool, self._began, self._is_for_page = settings, pool, began, is_for_page
        self._opener, self._stack = Opener(settings.model), contextlib.ExitStack()
        self._seconds = _PAGE_SECONDS if is_for_page else _READING_TIME * settings.automatic.time_budget
        self._learnt: Learner | None = None

    def __call__(self, examples: Sequence[Example], most: int | None = None) -> list[np.ndarray]:
        """The vectors of each encoder, or of the first so many."""
        pairs = [*zip(self._vectors, self._origins.values(), strict=True)][:most]
        with console.quiet():
            return [kept.of(one, store_of(examples, one.backbone.featurizer), pairs=False) for kept, one in pairs]

    @cached_property
    def reader(self) -> SampleReader:
        """It has read as many texts as help, or as there was time for."""
        pool, settings, reader = self._pool, self._settings, SampleReader(self._pool, self)
        reader.name_vectors(pool.classes)
        asked = (settings.stages.suggest or 0) + (settings.labelling.llm_rows if settings.labelling.llm_url else 0)
        wanted = min(reader.total, max(reader.enough, len(pool.answers) + 2 * asked))
        spent = time.monotonic() - self._began - self._opener.download_seconds
        with console.Progress("Reading", wanted, unit="text") as progress:
            reader.read(wanted, max(self._seconds - spent, _LEAST_SECONDS), progress.advance)
        if reader.done < len(pool.digests) and not self._is_for_page:
            more = " A larger --time_budget reads more." if reader.done < wanted else ""
            log.info("The guesses come from a random sample of %s texts.%s", f"{reader.done:,}", more)
        return reader

    def sample(self, pool: Pool) -> Sample:
        return self.reader.sample(pool.classes)

    def learner(self, pool: Pool) -> Learner:
        if not self._learnt or self._learnt.answers is not pool.answers:
            self._learnt = Learner(self.sample(pool), pool.answers)
        return self._learnt

    def model_flags(self, *, is_frozen: bool) -> dict[str, Any]:
        """With these, training reads a text as it was read here, and so finds its vector kept."""
        name, origin = next(iter(self._origins.items()))
        backbone = origin.backbone
        layers = 1 + max(spec.layer or 0 for spec in backbone.config.specs().values() if spec.layer != EMBEDDINGS)
        return {
            **({"init_checkpoint": name} if name else {}),
            **{"pooling": "mean", "max_seq_length": backbone.max_seq_length, "truncation": backbone.truncation},
            **({"learning_rate": 0.0, "train_steps": 1, "frozen_layers": layers} if is_frozen else {}),
        }

    def __exit__(self, *_: Any) -> None:
        """Frees their memory."""
        self._stack.close()
        vars(self).pop("_vectors", None)

    @cached_property
    def _origins(self) -> dict[str, Origin]:
        """By name, which is empty if the flags give it. With no labels to try them on, they go by the data's shape."""
        flags, pool, budget = self._settings.model, self._pool, self._settings.automatic.time_budget
        if flags.names_model:
            return {"": self._opener.open(flags.init_checkpoint)}
        examples = [*pool.texts[:300], *pool.table[:300]][:300]
        task = Task.of_kind("custom", "classification", tuple(pool.classes), pairs=False)
        english = encoders.first_english(task, budget)
        first, origin = self._opener.for_language([one.text_a[:1000] for one in examples], english)
        rivals = encoders.rivals_of(first, task, budget) if pool.texts else []

        tokens = origin.backbone.read_lengths(encode(examples, origin.backbone.featurizer)[1]).mean()
        rows = min(len(pool.digests), max(_FEWEST_ROWS, _FEWEST_ROWS_A_CLASS * len(pool.classes)))
        affordable = self._seconds / 60 * WORK_A_MINUTE / (rows * tokens * 1e6) - sum(one.size for one in rivals)
        larger = first.larger if budget >= _LEAST_BUDGET and not self._is_for_page else None
        if larger and larger.size <= affordable and (opened := self._opener.if_available(larger)):
            first, origin = larger, opened
        found = {first.name: origin} | {one.name: other for one in rivals if (other := self._opener.if_available(one))}
        log.info("Reading the texts with %s.", " and ".join(found))
        return found

    @cached_property
    def _vectors(self) -> list[FrozenVectors]:
        """Each encoder has its own, and an engine, since those keep only the model that ran last."""
        settings, hardware, found = self._settings, self._settings.hardware, []
        if hardware.engine == "auto" and not hardware.uses_tpu and not uses_jax(hardware):
            hardware = dataclasses.replace(hardware, engine="strategy")  # the Estimator takes longer to start
        for _ in self._origins:
            with console.quiet():
                engine = self._stack.enter_context(contextlib.closing(open_engine(hardware, settings.model_dir)))
            scorer = Scorer(engine, hardware, settings.prediction)
            found.append(FrozenVectors(files.join(settings.output_dir, LABELLING), scorer, self._pool.seed))
        return found
