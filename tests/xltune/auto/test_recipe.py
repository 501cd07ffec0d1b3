"""From data, speed and time to flags."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xltune.auto import encoders
from xltune.auto.recipe import Workload, choose_recipe, with_steps
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.processors import Task
from xltune.settings.parsing import build_settings, parse_flags


def workload(rows=1000, length=20, labels=4, pairs=False, token_seconds=2e-4, size=21, dev_rows=None):
    task = Task.of_kind("custom", "classification", tuple(map(str, range(labels))), pairs=pairs)
    sizes = {"lengths": np.full(50, length), "layers": 12, "size": size, "max_length": 512}
    return Workload(task=task, rows=rows, dev_rows=dev_rows, token_seconds=token_seconds, **sizes)


def flags_for(work, seconds=200, **given):
    recipe = choose_recipe(work, seconds, given)
    return with_steps(recipe, recipe.step_seconds, recipe.training_seconds, work.layers, given)


@pytest.mark.parametrize(
    ("work", "seconds", "expected"),
    [
        (workload(), 200, {"train_steps": 3 * 900 // 16, "frozen_layers": 0, "valid_fraction": 0.1, "ngrams": True}),
        (workload(rows=100), 200, {"train_steps": 10 * 90 // 16}),
        (workload(dev_rows=50), 200, {"train_steps": 3 * 1000 // 16, "valid_fraction": None}),
        (workload(rows=10_000, labels=77), 2000, {"train_steps": 5 * 9000 // 32}),
        (workload(rows=10_000), 2000, {"train_steps": 3 * 9000 // 32}),
        (workload(size=85), 200, {"learning_rate": 4e-5}),
        (workload(pairs=True), 200, {"ngrams": False}),
        (workload(labels=5000, rows=20_000), 200, {"ngrams": False, "train_batch_size": 32}),
        (workload(rows=1_000_000), 200, {"valid_fraction": 0.002, "probe_rows": 10_000, "frozen_layers": 6}),
        (workload(length=900), 200, {"max_seq_length": 256, "truncation": "head_tail", "max_text_length": 1536}),
        (workload(length=900), 2000, {"max_seq_length": 512, "truncation": "head_tail"}),
        (workload(length=900), 9000, {"max_seq_length": 512, "truncation": "window", "max_text_length": None}),
        (workload(), 3, {"train_steps": 1, "frozen_layers": 12, "learning_rate": 0}),
    ],
)
def test_choices(work, seconds, expected):
    flags = flags_for(work, seconds)
    assert {name: flags.get(name) for name in expected} == expected


def test_given_flags_shape_the_rest():
    assert flags_for(workload(), train_batch_size=8, valid_fraction=0.2)["train_steps"] == 3 * 800 // 8
    assert flags_for(workload(length=900), ngrams=False).get("max_text_length") is None
    assert flags_for(workload(), calibrate=False)["ngrams"] is False
    assert "pooling" not in flags_for(workload(), summary_type="last")
    assert flags_for(workload(), 3, learning_rate=3e-5)["frozen_layers"] < 12
    slow = workload(token_seconds=2e-3)
    assert "save_steps" in flags_for(slow, 900) and "save_steps" not in flags_for(slow, 900, early_stopping_patience=2)


@given(st.integers(4, 10**6), st.integers(3, 5000), st.floats(1e-6, 1e-2), st.floats(-100, 1e5))
def test_the_flags_are_valid_and_the_steps_fit(rows, length, token_seconds, seconds):
    work = workload(rows=rows, length=length, token_seconds=token_seconds)
    recipe, flags = choose_recipe(work, seconds, {}), flags_for(work, seconds)
    assert 0 < build_settings(parse_flags(flags)).data.valid_fraction <= 0.1
    assert flags["train_steps"] == 1 or flags["train_steps"] * recipe.step_seconds + recipe.other_seconds <= seconds


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The delivery was late, and nobody answered my e-mails about the refund.", [*encoders.ENGLISH]),
        (
            "Die Lieferung kam nicht an, und niemand hat meine Nachricht beantwortet.",
            [encoders.ENGLISH[0], encoders.MULTILINGUAL],
        ),
        ("这家酒店的房间很干净 wifi 也很快", [encoders.MULTILINGUAL]),
        ("Доставка опоздала, и никто не ответил.", [encoders.MULTILINGUAL]),
    ],
)
def test_the_language_decides_which_encoders_are_tried(public_data, text, expected):
    english = WordPiece((public_data / "released/uncased_L-12_H-768_A-12/vocab.txt").read_bytes(), lower_case=True)
    first = encoders.first_candidate([text], 240, workload().task)
    assert [first, *encoders.rivals_of(first, english, [text], 240)] == expected


@pytest.mark.parametrize(("labels", "expected"), [(2, encoders.ENGLISH[0]), (77, encoders.QUICK)])
def test_a_short_budget_tries_one_encoder(labels, expected):
    english = WordPiece(b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nlate\n", lower_case=True)
    first = encoders.first_candidate(["late"], 30, workload(labels=labels).task)
    assert [first, *encoders.rivals_of(first, english, ["late"], 30)] == [expected]
