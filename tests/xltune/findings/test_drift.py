import json
import logging

import numpy as np
import pytest

from tests.support.toy_predictor import LABELS, Toy, wide_toy
from xltune.findings.drift import drift_of_target, has_drifted
from xltune.findings.drift_file import drift_of, write_drift
from xltune.findings.typical_texts import typical_texts
from xltune.predictor.decision import Decider, Rule
from xltune.predictor.kinds import kind_named
from xltune.predictor.table_model import TableModel
from xltune.processors import Example
from xltune.processors.corpus import RowFacts
from xltune.runs.written import guarding_writes
from xltune.scoring.held_out import HeldOut

EVEN = (1 / 3, 1 / 3, 1 / 3)


def rows(rng, count, mix=EVEN, strange=0.0, sure=4.0):
    """Logits and familiarity. The first class holds nearly all of the least familiar tenth of ordinary rows."""
    classes = rng.choice(3, count, p=mix)
    familiarity = np.where(classes == 0, rng.uniform(0, 1 / 3, count), rng.uniform(1 / 3, 1, count))
    familiarity = np.where(rng.random(count) < strange, rng.uniform(0, 0.14, count), familiarity)
    return sure * np.eye(3)[classes], familiarity


def held_out(logits, familiarity):
    guesses = logits.argmax(1)
    places = np.arange(len(logits))
    return HeldOut(
        data="", rows=places, folds=places, targets=guesses, logits=logits, guesses=guesses, familiarity=familiarity
    )


def drift(seed, count, rule=None, **changes):
    rng, decider = (
        np.random.default_rng(seed),
        Decider(kind=kind_named("classification"), labels=LABELS, rule=rule or Rule()),
    )
    held, (logits, familiarity) = held_out(*rows(rng, 600)), rows(rng, count, **changes)
    answers = decider.answers_for(logits, logits.argmax(1), familiarity, np.zeros(count, bool))
    return drift_of_target(decider, answers, np.ones(count, bool), held)


@pytest.mark.parametrize("count", [1, 5, 30, 5000])
def test_rows_like_the_training_rows_are_quiet_at_any_size(count):
    found = [drift(seed, count) for seed in range(60)]
    assert not any(map(has_drifted, found)) and sum(bool(one["moved_classes"]) for one in found) <= 2


def test_a_new_mix_is_named_but_is_no_drift_even_towards_an_unfamiliar_class():
    found = drift(0, 3000, mix=(0.9, 0.05, 0.05))
    assert found["unfamiliar"]["share"] == pytest.approx(0.27, abs=0.02) and not has_drifted(found)
    assert found["moved_classes"][0] == pytest.approx({"label": "billing", "share": 0.9, "usual": 1 / 3}, abs=0.04)


@pytest.mark.parametrize("rule", [Rule(), Rule(unknown_label="other", unknown_below=0.1)])
def test_a_third_of_new_texts_is_drift(rule):
    assert all(drift(seed, 300, rule, strange=1 / 3)["unfamiliar"]["drifted"] for seed in range(20))


def test_a_flood_of_a_trained_unknown_label_is_drift():
    assert has_drifted(drift(0, 3000, Rule(unknown_label="billing"), mix=(0.9, 0.05, 0.05)))


def test_familiar_texts_that_the_model_hands_over_are_drift():
    found = drift(0, 300, Rule(min_confidence=0.9), sure=1.0)
    assert found["needs_review"]["drifted"] and not found["unfamiliar"]["drifted"]


def test_typical_texts_cover_the_large_topics_before_the_junk():
    topics = [f"my voucher {n} fails" for n in range(9)] + [f"my drone {n} is lost" for n in range(10, 15)]
    texts = ["qwxz", *topics, "???"]
    found = [texts[place] for place in typical_texts(texts, [f"my card {n} is late" for n in range(20, 60)])]
    assert "voucher" in found[0] and "drone" in found[1] and set(found[2:]) == {"qwxz", "???"}


def test_the_file_is_written_said_and_removed_when_it_no_longer_holds(tmp_path, caplog):
    model, texts = Toy(), ["login"] * 30 + ["strange drone"] * 20 + [""] * 50
    examples = [Example(f"r{n}", text) for n, text in enumerate(texts)]
    with guarding_writes(), caplog.at_level(logging.INFO, "xltune"):
        write_drift(str(tmp_path), str(tmp_path), model.decider, None, model.answers(texts), examples)
        found = json.loads((tmp_path / "drift.json").read_text())
        write_drift(str(tmp_path), str(tmp_path), model.decider, None, model.answers([""]), examples[-1:])
    assert (found["drifted"], found["rows"], found["unfamiliar"]["share"]) == (True, 50, 0.4)
    assert [(one["id"], one["text"]) for one in found["unfamiliar_texts"]] == [("r30", "strange drone")]
    assert "40% are unfamiliar, where 10% is usual" in caplog.text and not (tmp_path / "drift.json").exists()


@pytest.mark.parametrize(("scale", "drifted"), [(1, False), (100, True)])
def test_a_column_in_other_units_is_drift(scale, drifted):
    model = wide_toy()
    records = [
        {"subject": "login", "body": "", "fee": scale * fee, "shop": None, "day": "2040-01-01"} for fee in range(100)
    ]
    examples = [Example("", "login", row=RowFacts(values=item.values)) for item in model.items(records)]
    found = drift_of(model.decider, model.table, {}, model.answers(records), examples)
    assert (
        found["drifted"] == drifted
        and list(found["columns"]) == ["fee"]
        and list(found["targets"]) == ["tags", "hours"]
    )
    assert found["columns"]["fee"]["share"] == (0.98 if drifted else 0)


def test_folds_that_have_no_familiarity_give_way_to_the_dev_rows():
    rng, decider = np.random.default_rng(0), Decider(kind=kind_named("classification"), labels=LABELS, rule=Rule())
    logits, familiarity = rows(rng, 600)
    held = {"train": held_out(logits, None), "dev": held_out(logits, familiarity)}
    answers = decider.answers_for(logits, logits.argmax(1), familiarity, np.zeros(600, bool))
    found = drift_of(decider, TableModel(), held, answers, [])
    assert not found["drifted"] and found["unfamiliar"]["usual"] == pytest.approx((familiarity < 0.1).mean(), abs=0.01)
