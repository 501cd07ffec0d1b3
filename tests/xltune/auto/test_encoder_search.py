"""Which encoder `--auto` takes, on a made-up machine whose speed and trial results the test sets."""

import dataclasses
import time

import numpy as np
import pytest

from tests.support import GOLDEN
from xltune.auto import encoder_search, encoders
from xltune.auto.encoders import Candidate
from xltune.auto.survey import Survey
from xltune.auto.trials import Speed, is_better
from xltune.model.opening import open_origin
from xltune.processors import Example, Task
from xltune.settings.groups import ModelFlags
from xltune.settings.parsing import build_settings

SIZE = 0.017  # of the tiny BERT, in millions of parameters
FAMILIES = tuple(Candidate(f"small {name}", SIZE, Candidate(f"large {name}", 4 * SIZE)) for name in "AB")


@pytest.fixture
def choose(monkeypatch):
    tiny = open_origin(str(GOLDEN / "bert/pretrained"), ModelFlags())

    def chosen(budget, labels=3, losses=None, ngram_gain=0.0, missing=(), folds=None):
        class Opener:
            download_seconds = 0.0

            def if_available(self, candidate):
                return None if candidate.name in missing else dataclasses.replace(tiny, hub={"name": candidate.name})

            def for_language(self, texts, english):
                return english, self.if_available(english)

        class Trials:
            is_local, families_to_test = True, 600

            def losses(self, origin, rows, with_ngrams=False):
                return np.full(5, (losses or {}).get(origin.hub["name"], 1.0) * (1 - ngram_gain * with_ngrams))

            def speed(self, origin):
                return Speed(1e-3 if "large" in origin.hub["name"] else 3e-4, 0.0)

            def step_seconds(self, origin, flags, accumulation):
                return 3 * flags.train_batch_size * 20 * self.speed(origin).token_seconds

            score = staticmethod(lambda *_: 0.5)
            agreed = staticmethod(float)
            lengths = staticmethod(lambda backbone: np.full(9, 20))
            affordable_rows = staticmethod(lambda *_: 600)
            can_judge = staticmethod(bool)

        monkeypatch.setattr(encoders, "ENGLISH", FAMILIES)
        monkeypatch.setattr(encoders, "QUICK", FAMILIES[1])
        monkeypatch.setattr(encoder_search, "Opener", lambda *_: Opener())
        monkeypatch.setattr(encoder_search, "Trials", lambda *_: Trials())
        task = Task.of_kind("custom", "classification", tuple(map(str, range(labels))), pairs=False)
        sample = [Example("", "a text", label="0")] * 600
        data = Survey(task=task, sample=sample, rows=600, dev_rows=None, other_rows=0, reading_seconds=0)
        settings = build_settings({"auto": True, "time_budget": budget})
        flags, seconds = encoder_search.Chooser(settings, data, lambda: data, None, time.monotonic()).flags()
        assert seconds <= budget and folds in (None, flags["folds"])
        way = "contrastive" if flags.get("contrastive") else "tuned" if flags["learning_rate"] else "frozen"
        return f"{flags['init_checkpoint']}, {way}"

    return chosen


def test_time_buys_a_larger_encoder_and_then_fine_tunes_it(choose):
    assert [choose(budget) for budget in (14, 120, 5000)] == ["small A, frozen", "large A, frozen", "large A, tuned"]


def test_where_a_probe_misses_what_ngrams_find_the_time_goes_to_fine_tuning(choose):
    assert choose(120, ngram_gain=0.3) == "small A, tuned"


def test_the_better_rival_brings_its_own_larger_relative(choose):
    assert choose(5000, losses={"small B": 0.5}) == "large B, tuned"
    assert choose(5000, losses={"small B": 0.5}, missing=["large B"]) == "small B, tuned"


def test_with_few_rows_a_class_the_large_encoders_themselves_are_tried(choose):
    losses = {"small B": 0.5, "large A": 0.5}
    assert [choose(budget, 60, losses) for budget in (80, 5000)] == ["large A, frozen", "large A, contrastive"]


def test_a_short_budget_halves_the_folds_of_a_frozen_encoder(choose):
    assert choose(14, labels=100, folds=5) == "small B, frozen"
    assert choose(20, labels=100, folds=10) == "small B, frozen"


def test_no_one_fold_can_tip_a_choice():
    assert is_better(np.full(5, 0.9), np.ones(5)) and not is_better(np.array([0, 1, 1, 1, 1.01]), np.ones(5))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Die Lieferung kam zu spät.", False), ("这家酒店的房间很干净 wifi 也很快", True), ("Доставка опоздала.", True)],
)
def test_other_scripts_are_told_without_any_vocabulary(text, expected):
    assert encoders.is_beyond_latin([text]) == expected
