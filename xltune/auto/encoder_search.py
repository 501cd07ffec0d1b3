"""Chooses an encoder and a recipe for the data, within a time budget."""

import dataclasses
import logging
import math
import random
import time
from dataclasses import dataclass
from typing import Any

from xltune import console
from xltune.auto import encoders
from xltune.auto.encoders import Candidate
from xltune.auto.fetching import Opener
from xltune.auto.recipe import Recipe, Workload, choose_recipe, with_steps
from xltune.auto.trials import Speed, Trials
from xltune.linear.solver import MOST_KERNEL_ROWS
from xltune.model.opening import Origin, with_flags
from xltune.modeling.specs import EMBEDDINGS, parameter_count
from xltune.processors import Example, Task
from xltune.processors.sampling import sample_by_size
from xltune.runs.texts import Texts
from xltune.settings.groups import ModelFlags
from xltune.settings.parsing import Settings, build_settings, with_fallback
from xltune.training.engine import Engine
from xltune.training.scorer import Scorer

log = logging.getLogger("xltune")
_SAMPLE_CHARACTERS, _SAMPLE_ROWS = 1_500_000, 2000
_AUDITION_TIME = 0.05  # the share of the budget for trying each encoder
_LEAST_MODEL_TIME = 0.25  # likewise, for the chosen one
_LEAST_BFLOAT16_WIDTH = 384  # a narrower encoder spends too little of its time on matrix products
_LEAST_EXPLAINED = 0.4  # the share of the loss that the likeness of a pair's texts must explain
# What else a run spends, in units that follow the machine: graphs to build, and tokens of a small encoder.
_GRAPHS, _READING_PASSES, _CACHE_SECONDS_A_TOKEN, _LINEAR_SECONDS = 9, 9, 4e-6, 6.0


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The data, from one pass over it."""

    task: Task
    sample: list[Example]  # in a random order
    rows: int
    dev_rows: int | None
    other_rows: int
    reading_seconds: float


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
    dev_rows = count("dev") if texts.has("dev") else None
    return Survey(
        task=task,
        sample=sample[:_SAMPLE_ROWS],
        rows=rows,
        dev_rows=dev_rows,
        other_rows=other_rows,
        reading_seconds=reading_seconds,
    )


class Chooser:
    def __init__(self, settings: Settings, data: Survey, engine: Engine, began: float) -> None:
        self._settings, self._data, self._began = settings, data, began
        self._opener = Opener(settings.model)
        self._fixed = dict(settings.given)  # the user's flags, and those that trials have settled
        self._budget, self._workers = settings.automatic.time_budget, engine.workers
        self._trials = Trials(data.sample, data.task, engine, Scorer(engine, settings.hardware, settings.prediction))

    def flags(self) -> tuple[dict[str, Any], float]:
        """The flags to add to the user's, and the seconds that the whole call should take with them."""
        given = dict(self._settings.given)
        name, origin, speed = self._encoder()
        work = self._workload(origin, speed)
        recipe = self._recipe(work, speed)
        step_seconds, training_seconds = recipe.step_seconds, recipe.training_seconds
        if {"train_steps", "num_train_epochs"} & set(given):
            training_seconds = math.inf
        elif recipe.most_steps * step_seconds > training_seconds and self._can_time_steps(recipe):
            step_seconds = self._timed_step(origin, recipe)
            training_seconds = self._seconds_for_model(work, speed) - recipe.other_seconds
        flags = with_steps(recipe, step_seconds, training_seconds, work.layers, given)
        if self._settings.hardware.train_in_bfloat16 and origin.backbone.config.width >= _LEAST_BFLOAT16_WIDTH:
            flags |= {"train_in_bfloat16": True}
        total = self._other_seconds(work, speed) + recipe.other_seconds + flags["train_steps"] * step_seconds
        flags = {key: value for key, value in with_fallback(given, flags).items() if key not in given}
        return ({"init_checkpoint": name} if name else {}) | flags, total

    def _encoder(self) -> tuple[str | None, Origin, Speed]:
        if self._settings.model.names_model:
            origin = self._opener.open(self._settings.model.init_checkpoint)
            speed = self._trials.speed(origin)
            return None, self._with_pair_pooling(origin, speed), speed
        texts, has_pairs = [example.text_a[:1000] for example in self._data.sample[:300]], self._data.task.pairs
        first = encoders.first_candidate(texts, self._budget, self._data.task)
        spares = [] if first == encoders.MULTILINGUAL else [*encoders.ENGLISH, encoders.QUICK]
        best, origin = self._opener.first_available([first, *(spare for spare in spares if spare != first)])
        speed, rivals = (
            self._trials.speed(origin),
            encoders.rivals_of(best, origin.backbone.tokenizer, texts, self._budget),
        )
        if has_pairs:  # a probe cannot rank encoders that read a pair whole, so the language alone decides
            if encoders.MULTILINGUAL in rivals and (other := self._opener.if_available(encoders.MULTILINGUAL)):
                best, origin = encoders.MULTILINGUAL, other
            origin, rivals = self._with_pair_pooling(origin, speed), []
        rows, tokens = self._audition_size(origin, speed)
        for rival in rivals:
            if rival != best and (other := self._opener.if_available(rival)):
                lowest, token_seconds = self._audition(best, origin, rows)
                loss, other_seconds = self._audition(rival, other, rows)
                # On too few rows both losses are 0, and then the language decides.
                if loss < lowest or (loss == lowest and rival == encoders.MULTILINGUAL):
                    best, origin, token_seconds = rival, other, other_seconds
                if tokens * token_seconds > 1:  # a longer measurement than the first
                    speed = Speed(token_seconds, speed.graph_seconds)
        if (
            best.larger
            and self._has_time_for(best.larger, origin, speed)
            and (other := self._opener.if_available(best.larger))
        ):
            best, origin, speed = best.larger, other, self._trials.speed(other)
        return best.name, origin, speed

    def _with_pair_pooling(self, origin: Origin, speed: Speed) -> Origin:
        """A pair's texts are encoded apart if their likeness alone explains much of the labels."""
        decided = {"pooling", "summary_type", "max_text_length"} & set(self._fixed)
        if not self._data.task.pairs or decided or self._fixed.get("truncation") == "window":
            return origin
        apart = dataclasses.replace(origin, backbone=with_flags(origin.backbone, ModelFlags(pooling="product")))
        rows, _ = self._audition_size(origin, speed)
        if not (loss := self._trials.audition(apart, rows)[0]):
            return origin
        explained = 1 - loss / (self._trials.guessing_loss(rows) or 1.0)
        log.info("The likeness of a pair's texts explains %.0f%% of the loss on %s rows.", 100 * explained, f"{rows:,}")
        if explained < _LEAST_EXPLAINED:
            return origin
        self._fixed["pooling"] = self._opener.pooling = "product"
        return apart

    def _audition_size(self, origin: Origin, speed: Speed) -> tuple[int, float]:
        """The rows that there is time for, and their tokens."""
        tokens = origin.backbone.read_lengths(self._trials.lengths(origin.backbone)).mean()
        rows = max(1, min(len(self._data.sample), int(_AUDITION_TIME * self._budget / (speed.token_seconds * tokens))))
        return rows, rows * tokens

    def _audition(self, candidate: Candidate, origin: Origin, rows: int) -> tuple[float, float]:
        loss, token_seconds = self._trials.audition(origin, rows)
        if loss:
            log.info("Tried %s, frozen, on %s rows: loss %.3g", candidate.name, f"{rows:,}", loss)
        return loss, token_seconds

    def _has_time_for(self, larger: Candidate, origin: Origin, speed: Speed) -> bool:
        work = self._workload(origin, speed)
        work = dataclasses.replace(work, size=larger.size, token_seconds=work.token_seconds * larger.size / work.size)
        return self._recipe(work, speed).fits

    def _recipe(self, work: Workload, speed: Speed) -> Recipe:
        return choose_recipe(work, self._seconds_for_model(work, speed), self._fixed)

    def _workload(self, origin: Origin, speed: Speed) -> Workload:
        config, data = origin.backbone.config, self._data
        specs = [spec for spec in config.specs().values() if spec.layer != EMBEDDINGS]
        return Workload(
            task=data.task,
            rows=data.rows,
            dev_rows=data.dev_rows,
            other_rows=data.other_rows,
            lengths=self._trials.lengths(origin.backbone),
            layers=1 + max(spec.layer or 0 for spec in specs),
            size=parameter_count(specs) / 1e6,
            max_length=config.max_length or 512,
            token_seconds=speed.token_seconds,
        )

    def _seconds_for_model(self, work: Workload, speed: Speed) -> float:
        """What is left of the budget for running the encoder. However large the data is, the encoder gets a share."""
        return max(self._budget - self._other_seconds(work, speed), _LEAST_MODEL_TIME * self._budget)

    def _other_seconds(self, work: Workload, speed: Speed) -> float:
        """The time so far, and what reading, caching, graphs and linear models will still take."""
        tokens = (work.rows + (work.dev_rows or 0)) * work.lengths.mean()
        data_seconds = _READING_PASSES * self._data.reading_seconds + _CACHE_SECONDS_A_TOKEN * tokens
        logits = len(work.task.labels) * work.rows / (2e5 if work.rows <= MOST_KERNEL_ROWS else 4e4)
        linear_seconds = _LINEAR_SECONDS * min(6.0, 0.3 + tokens / 1e6 + logits)
        spent = time.monotonic() - self._began - self._opener.download_seconds
        return self._trials.agreed(spent + data_seconds + linear_seconds + _GRAPHS * speed.graph_seconds)

    def _can_time_steps(self, recipe: Recipe) -> bool:
        """The trial saves to this machine's disk, and has to cost far less than it may win."""
        is_local = self._workers.share.count == 1 and not self._settings.hardware.uses_tpu
        return is_local and recipe.training_seconds > 40 * recipe.step_seconds + 20

    def _timed_step(self, origin: Origin, recipe: Recipe) -> float:
        defaults = origin.backbone.family.defaults
        settings = build_settings(with_fallback(with_fallback(self._settings.given, recipe.flags), defaults))
        flags = dataclasses.replace(settings.training, num_train_epochs=None)
        with console.quiet():
            origin = dataclasses.replace(origin, backbone=with_flags(origin.backbone, settings.model))
        return self._trials.step_seconds(origin, flags, settings.control.grad_accum_steps)
