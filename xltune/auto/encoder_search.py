"""Chooses an encoder and a recipe for the data, within a time budget."""

import dataclasses
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune import console
from xltune.auto import encoders
from xltune.auto.encoders import Candidate
from xltune.auto.fetching import Opener
from xltune.auto.recipe import (
    Recipe,
    Workload,
    contrastive_recipe,
    folded_recipe,
    frozen_recipe,
    runs_of,
    single_recipe,
    with_steps,
)
from xltune.auto.survey import Survey
from xltune.auto.trials import Speed, Trials, is_better
from xltune.linear.out_of_fold import LINEAR_FOLDS
from xltune.linear.solver import MOST_KERNEL_ROWS
from xltune.model.opening import Origin, with_flags
from xltune.modeling.specs import EMBEDDINGS, parameter_count
from xltune.settings.groups import ModelFlags
from xltune.settings.parsing import Settings, build_settings, with_fallback
from xltune.training.engine import Engine

log = logging.getLogger("xltune")

_TRIAL_TIME = 0.06  # the share of the budget for trying each small encoder
_FEWEST_FAMILIES = 10  # different texts, or groups, for a first score
_LEAST_MODEL_TIME = 0.25  # likewise, for the chosen one
_LEAST_BFLOAT16_WIDTH = 384  # a narrower encoder spends too little of its time on matrix products
_LEAST_EXPLAINED = 0.4  # the share of the loss that the likeness of a pair's texts must explain
_FEW_ROWS_A_CLASS = 30  # with no more, and many classes, plain fine-tuning gains nothing on a probe
_LEAST_NGRAM_GAIN = 0.1  # if n-grams remove this share of a probe's loss, fine-tuning gains more than size does
# What else a run spends, in units that follow the machine: graphs to build, and tokens of a small encoder.
_GRAPHS, _READING_PASSES, _CACHE_SECONDS_A_TOKEN, _LINEAR_SECONDS = 4, 9, 4e-6, 6.0
_GRAPHS_FOR_DEV = 8
_HASTY_FOLDS = 5  # for a frozen encoder, if the linear models of ten would take most of the budget

Planner = Callable[[Workload, float, dict[str, Any]], Recipe]


@dataclass(frozen=True)
class Encoder:
    """One that is open. `candidate` is None for the user's own."""

    candidate: Candidate | None
    origin: Origin
    speed: Speed


class Chooser:
    def __init__(
        self, settings: Settings, data: Survey, hold_out: Callable[[], Survey] | None, engine: Engine, began: float
    ) -> None:
        """`hold_out` takes dev rows out of the data. It is given if folds may be used instead."""
        self._settings, self._data, self._hold_out, self._began = settings, data, hold_out, began
        self._opener, self._trials = Opener(settings.model), Trials(settings, data, engine)
        self._fixed = dict(settings.given)  # the user's flags, and those that trials have settled
        self._budget, self._step_factor, self._linear_folds = settings.automatic.time_budget, 1.0, LINEAR_FOLDS

    def flags(self) -> tuple[dict[str, Any], float]:
        """The flags to add to the user's, and the seconds that the whole call should take with them."""
        given, encoder = dict(self._settings.given), self._first_encoder()
        if "folds" not in given and self._time_left(self._workload(encoder)) < _LEAST_MODEL_TIME * self._budget:
            self._linear_folds = _HASTY_FOLDS
        if self._hold_out and not self._can_fold(encoder):
            self._data = self._trials.data = self._hold_out()
        encoder = self._with_pair_pooling(encoder)
        self._show_first_score(encoder)
        encoder, planner = self._encoder_and_planner(encoder)
        recipe, work = self._recipe(planner, encoder), self._workload(encoder)
        if planner is single_recipe and not recipe.fits:
            recipe = self._timed(planner, encoder)
        flags = with_steps(recipe, work.layers, given)
        if self._data.dev_rows is None or self._data.valid_fraction:
            flags["valid_fraction"] = self._data.valid_fraction
        if self._data.task.metric != self._data.task.rules.headline_metric:
            flags["select_metric"] = self._data.task.metric
        is_wide = encoder.origin.backbone.config.width >= _LEAST_BFLOAT16_WIDTH
        if self._settings.hardware.train_in_bfloat16 and is_wide and flags["learning_rate"]:
            flags["train_in_bfloat16"] = True
        if "folds" in flags:
            flags["folds"] = min(flags["folds"], self._linear_folds, self._trials.families_to_test)
        total = self._other_seconds(work) + recipe.other_seconds + flags["train_steps"] * recipe.step_seconds
        flags = {key: value for key, value in with_fallback(given, flags).items() if key not in given}
        return ({"init_checkpoint": encoder.candidate.name} if encoder.candidate else {}) | flags, total

    def _first_encoder(self) -> Encoder:
        if self._settings.model.names_model:
            return self._timed_encoder(None, self._opener.open(self._settings.model.init_checkpoint))
        texts = [example.text_a[:1000] for example in self._data.sample[:300]]
        return self._timed_encoder(
            *self._opener.for_language(texts, encoders.first_english(self._data.widest_task, self._budget))
        )

    def _show_first_score(self, encoder: Encoder) -> None:
        """A user who has named the wrong column, or has too few labels, need not wait for the end to see it."""
        rows = self._trials.affordable_rows(encoder.origin, encoder.speed, _TRIAL_TIME * self._budget)
        is_blind = self._data.task.pairs and not encoder.origin.backbone.pools_by_product
        if is_blind or not self._trials.can_judge(rows) or self._trials.families_to_test < _FEWEST_FAMILIES:
            return
        if (score := self._trials.score(encoder.origin, rows)) is not None:
            log.info(
                "A first score, after %s: %s %.3f, by a linear model of the text on %s rows, in folds.",
                console.duration(time.monotonic() - self._began),
                self._data.task.metric.removeprefix("eval_"),
                score,
                f"{rows:,}",
            )

    def _can_fold(self, encoder: Encoder) -> bool:
        """A frozen encoder is blind to how a pair's texts relate, so pairs must have the time to be fine-tuned."""
        if {"folds", "train_steps", "num_train_epochs", "learning_rate"} & set(self._fixed):
            return True
        return self._timed(folded_recipe, encoder).fits if self._data.task.pairs else self._can_read_all(encoder)

    def _can_read_all(self, encoder: Encoder) -> bool:
        """With the encoder frozen. Holding rows out would itself cost the graphs that score and explain them."""
        recipe = self._recipe(frozen_recipe, encoder)
        return recipe.needed_seconds <= recipe.seconds + _GRAPHS_FOR_DEV * encoder.speed.graph_seconds

    def _encoder_and_planner(self, encoder: Encoder) -> tuple[Encoder, Planner]:
        """The time goes either to fine-tuning a small encoder, or to a large one that stays frozen."""
        data, labels = self._data, len(self._data.task.labels)
        tuning: Planner = folded_recipe if data.dev_rows is None and data.is_whole else single_recipe
        if not self._may_stay_frozen(encoder):
            return self._largest(self._best_of_rivals(encoder), tuning), tuning
        if data.task.rules.classes(np.zeros(0)) is not None and labels >= max(
            encoders.MANY_LABELS, data.rows / _FEW_ROWS_A_CLASS
        ):
            return self._for_few_rows_a_class(encoder)
        encoder = self._best_of_rivals(encoder)
        if self._has_time(encoder, tuning):
            return self._largest(encoder, tuning), tuning
        prefers_size = self._has_time(encoder, frozen_recipe) and self._probe_suffices(encoder)
        if not prefers_size and (tuning is single_recipe or self._timed(tuning, encoder).fits):
            return encoder, tuning
        return self._largest(encoder, frozen_recipe), frozen_recipe

    def _may_stay_frozen(self, encoder: Encoder) -> bool:
        """Not if the user's flags ask for fine-tuning, nor for pairs or a table too large to encode whole."""
        is_asked = {"train_steps", "num_train_epochs", "learning_rate", "frozen_layers"} & set(self._fixed)
        is_small = self._data.is_whole and self._trials.is_local
        return is_small and not (is_asked or self._data.task.pairs) and self._can_read_all(encoder)

    def _for_few_rows_a_class(self, small: Encoder) -> tuple[Encoder, Planner]:
        """Size gains most, then the contrastive step. The small encoders do not rank as their large relatives do."""

        def planner_for(encoder: Encoder) -> Planner:
            may_train = self._fixed.get("calibrate", True) and self._recipe(contrastive_recipe, encoder).fits
            return contrastive_recipe if may_train else frozen_recipe

        best = self._largest(small, frozen_recipe)
        rivals = encoders.rivals_of(small.candidate, self._data.task, self._budget) if small.candidate else []
        recipe = self._recipe(planner_for(best), best)
        spare = (recipe.seconds - recipe.needed_seconds) / 3  # for each encoder's pass, and for the fits
        if self._trials.affordable_rows(best.origin, best.speed, spare) == self._data.rows:
            rivals = rivals if best is small else [rival.larger for rival in rivals if rival.larger]
            best = self._best_of(best, rivals, spare / self._budget)
        return best, planner_for(best)

    def _best_of_rivals(self, first: Encoder) -> Encoder:
        rivals = encoders.rivals_of(first.candidate, self._data.task, self._budget) if first.candidate else []
        return self._best_of(first, rivals, _TRIAL_TIME)

    def _best_of(self, best: Encoder, rivals: list[Candidate], share: float) -> Encoder:
        rows = self._trials.affordable_rows(best.origin, best.speed, share * self._budget)
        for rival in rivals if self._trials.can_judge(rows) else []:
            if origin := self._opener.if_available(rival):
                lowest = self._trials.losses(best.origin, rows)
                losses, speed = self._trials.losses(origin, rows), self._trials.speed(origin)
                assert best.candidate
                for name, found in ((best.candidate.name, lowest), (rival.name, losses)):
                    log.info("Tried %s, frozen, on %s rows: loss %.3g", name, f"{rows:,}", found.mean())
                best = Encoder(rival, origin, speed) if is_better(losses, lowest) else best
        return best

    def _probe_suffices(self, encoder: Encoder) -> bool:
        """If n-grams add little to a probe, the encoder's vectors already hold what matters."""
        rows = self._trials.affordable_rows(encoder.origin, encoder.speed, _TRIAL_TIME * self._budget)
        if not self._trials.can_judge(rows):
            return True
        alone = self._trials.losses(encoder.origin, rows)
        return not is_better(
            self._trials.losses(encoder.origin, rows, with_ngrams=True), (1 - _LEAST_NGRAM_GAIN) * alone
        )

    def _with_pair_pooling(self, encoder: Encoder) -> Encoder:
        """A pair's texts are encoded apart if their likeness alone explains much of the labels."""
        decided, origin = {"pooling", "summary_type", "max_text_length"} & set(self._fixed), encoder.origin
        rows = self._trials.affordable_rows(origin, encoder.speed, _TRIAL_TIME * self._budget)
        if (
            not self._data.task.pairs
            or decided
            or self._fixed.get("truncation") == "window"
            or not self._trials.can_judge(rows)
        ):
            return encoder
        apart = dataclasses.replace(origin, backbone=with_flags(origin.backbone, ModelFlags(pooling="product")))
        losses, guessing = self._trials.losses(apart, rows), self._trials.losses(None, rows)
        explained = 1 - losses.mean() / (guessing.mean() or 1.0)
        log.info("The likeness of a pair's texts explains %.0f%% of the loss on %s rows.", 100 * explained, f"{rows:,}")
        if not is_better(losses, (1 - _LEAST_EXPLAINED) * guessing):
            return encoder
        self._fixed["pooling"] = self._opener.pooling = "product"
        return dataclasses.replace(encoder, origin=apart)

    def _largest(self, encoder: Encoder, planner: Planner) -> Encoder:
        """Its larger relative, if there is time for that."""
        larger = encoder.candidate and encoder.candidate.larger
        if larger and self._has_time(encoder, planner) and (origin := self._opener.if_available(larger)):
            return self._timed_encoder(larger, origin)
        return encoder

    def _has_time(self, encoder: Encoder, planner: Planner) -> bool:
        """For its larger relative."""
        if not (larger := encoder.candidate and encoder.candidate.larger):
            return False
        work = self._workload(encoder)
        factor = larger.size / work.size
        work = dataclasses.replace(
            work,
            size=larger.size,
            token_seconds=work.token_seconds * factor**0.85,
            graph_seconds=work.graph_seconds * factor**0.65,
        )
        recipe = planner(work, self._time_left(work) - work.graph_seconds, self._fixed)  # it has yet to be opened
        # Two folds are a last resort: each lacks half of the rows, which leaves the thresholds poor.
        return recipe.fits and (recipe.flags.get("folds") != 2 or "folds" in self._fixed)

    def _timed_encoder(self, candidate: Candidate | None, origin: Origin) -> Encoder:
        return Encoder(candidate, origin, self._trials.speed(origin))

    def _recipe(self, planner: Planner, encoder: Encoder) -> Recipe:
        work = self._workload(encoder)
        return planner(work, self._seconds_for_model(work), self._fixed)

    def _timed(self, planner: Planner, encoder: Encoder) -> Recipe:
        """With the time of real steps, if they could change the plan and cost far less than they may win."""
        recipe = self._recipe(planner, encoder)
        runs = runs_of(recipe.flags)
        is_hopeless = planner is not single_recipe and recipe.other_seconds + recipe.needed_seconds > 2 * recipe.seconds
        is_cheap = recipe.seconds - recipe.other_seconds > 40 * recipe.step_seconds / runs + 20
        is_best = recipe.fits and (planner is single_recipe or runs == 5)
        if is_best or is_hopeless or not is_cheap or self._step_factor != 1 or not self._trials.is_local:
            return recipe
        origin, defaults = encoder.origin, encoder.origin.backbone.family.defaults
        settings = build_settings(with_fallback(with_fallback(self._settings.given, recipe.flags), defaults))
        with console.quiet():
            origin = dataclasses.replace(origin, backbone=with_flags(origin.backbone, settings.model))
        flags = dataclasses.replace(settings.training, num_train_epochs=None)
        self._step_factor = (
            self._trials.step_seconds(origin, flags, settings.control.grad_accum_steps) * runs / recipe.step_seconds
        )
        return self._recipe(planner, encoder)

    def _workload(self, encoder: Encoder) -> Workload:
        backbone, data = encoder.origin.backbone, self._data
        specs = [spec for spec in backbone.config.specs().values() if spec.layer != EMBEDDINGS]
        return Workload(
            task=data.task,
            rows=data.rows,
            dev_rows=data.dev_rows or 0,
            other_rows=data.other_rows,
            has_further_targets=bool(data.further),
            lengths=self._trials.lengths(backbone),
            layers=1 + max(spec.layer or 0 for spec in specs),
            size=parameter_count(specs) / 1e6,
            max_length=min(backbone.declared_length or 512, backbone.config.max_length or 512),
            token_seconds=encoder.speed.token_seconds * encoder.speed.engine_factor,
            frozen_gain=encoder.speed.engine_factor,
            graph_seconds=encoder.speed.graph_seconds,
            step_factor=self._step_factor,
        )

    def _seconds_for_model(self, work: Workload) -> float:
        """What is left of the budget for running the encoder. However large the data is, the encoder gets a share."""
        return max(self._time_left(work), _LEAST_MODEL_TIME * self._budget)

    def _time_left(self, work: Workload) -> float:
        return self._budget - self._other_seconds(work)

    def _other_seconds(self, work: Workload) -> float:
        """The time so far, and what reading, caching, graphs and linear models will still take."""
        tokens = (work.rows + work.dev_rows) * work.lengths.mean()
        data_seconds = _READING_PASSES * self._data.reading_seconds + _CACHE_SECONDS_A_TOKEN * tokens
        logits = (
            sum(len(task.labels) for task in (work.task, *self._data.further))
            * work.rows
            / (2e5 if work.rows <= MOST_KERNEL_ROWS else 4e4)
        )
        fits = 1 if work.dev_rows else 0.3 * self._linear_folds  # several folds are fitted at once
        linear_seconds = _LINEAR_SECONDS * min(6.0, (0.3 + tokens / 1e6 + logits) * fits)
        linear_seconds += _LINEAR_SECONDS * self._data.column_fits
        spent = time.monotonic() - self._began - self._opener.download_seconds
        return self._trials.agreed(spent + data_seconds + linear_seconds + _GRAPHS * work.graph_seconds)
