import itertools
import random

import numpy as np
import pandas as pd
import pytest

from tests.support.wide_tables import WORDS, sentence, texts_of, tickets
from xltune.linear.out_of_fold import fold_numbers
from xltune.processors import UserError
from xltune.processors.near_duplicates import alike_pairs, signature


def dev_rows(table, **flags):
    return {int(one.id) for one in texts_of(train_file=table, valid_fraction=0.3, **flags).stream("dev")()}


def folds_of(table, folds=5, **flags):
    return fold_numbers(texts_of(train_file=table, valid_fraction=0, **flags).stream("train")(), folds, 0)


def test_near_duplicates_are_those_that_share_most_words():
    rng = random.Random(0)
    texts = [rng.sample(WORDS, 40) for _ in range(60)]
    texts += [own[: 40 - number % 20] + rng.sample(WORDS, number % 20) for number, own in enumerate(texts)]
    found = {frozenset(pair) for pair in alike_pairs(b"".join(signature(" ".join(one)) for one in texts)).tolist()}
    for a, b in itertools.combinations(range(len(texts)), 2):
        jaccard = len({*texts[a]} & {*texts[b]}) / len({*texts[a], *texts[b]})
        assert 0.6 < jaccard < 0.82 or (frozenset((a, b)) in found) == (jaccard > 0.7)


def test_a_copy_with_small_changes_stays_with_its_original():
    table = tickets(90)
    copies = table.assign(subject=[sentence(random.Random(n), 4) for n in range(90)], body="Fwd: " + table.body + "!!")
    both = pd.concat([table, copies], ignore_index=True)
    folds, dev = folds_of(both), dev_rows(both)
    assert np.array_equal(folds[:90], folds[90:])
    assert {row + 90 for row in dev if row < 90} == {row for row in dev if row >= 90} != set()


def test_texts_of_one_form_can_still_be_divided():
    form = " ".join(WORDS[:30])
    table = pd.DataFrame({"text": [f"{form} {n}" for n in range(100)], "label": ["a", "b"] * 50})
    assert len(dev_rows(table)) == 30


def test_a_side_depends_on_the_row_and_the_seed_alone():
    table = tickets(120).assign(size=range(120))
    usual = dev_rows(table)
    assert usual == dev_rows(table, text_column="subject") == dev_rows(table, text_column="subject,body")
    assert usual == dev_rows(table.iloc[:, ::-1], feature_columns="size") != dev_rows(table, seed=1)
    assert usual == {119 - row for row in dev_rows(table[::-1])}


@pytest.mark.parametrize("seed", range(3))
def test_a_group_is_on_one_side_of_every_split_and_fold(seed):
    rng = random.Random(seed)
    table = tickets(150, seed).assign(
        customer=[rng.choice(["c", "C", " c"]) + str(rng.randrange(40)) for _ in range(150)]
    )
    sides = {
        "fold": folds_of(table, group_column="customer"),
        "dev": table.index.isin(dev_rows(table, group_column="customer")),
    }
    by_group = pd.DataFrame(sides).groupby(table.customer.str.strip().str.lower()).nunique()
    assert (by_group == 1).all().all() and len(set(sides["fold"])) == 5 and 30 <= sides["dev"].sum() <= 50


def test_only_the_latest_rows_are_tested():
    days = pd.Series(pd.date_range("2024-01-01", periods=100)).sample(frac=1, random_state=0).to_numpy()
    table = tickets(100).assign(day=pd.Series(days).dt.strftime("%d.%m.%Y"))
    assert np.array_equal(folds_of(table, 1, time_column="day") == 0, days >= np.sort(days)[80])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"group_column": "same"}, "1 group"),
        ({"group_column": "client"}, "--group_column=client is not a column"),
        ({"feature_columns": "same,label"}, "'label' is a text or a label"),
        ({"time_column": "day"}, "in column 'day', '01/02/2024' could have the day or the month first"),
        ({"time_column": "same"}, "'x-ray', which is no date"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(flags, cause):
    with pytest.raises(UserError, match=cause):
        folds_of(tickets(30).assign(same="x-ray", day="01/02/2024"), **flags)


def test_several_files_are_one_table_and_blank_labels_are_its_pool(tmp_path):
    table = tickets(30).assign(day=pd.date_range("2024-03-01", periods=30))
    table.loc[[3, 20], "label"] = ["", " "]
    table.loc[29, "label"] = "refund"
    table[:15].to_csv(tmp_path / "a.csv", index=False, date_format="%m/%d/%Y")
    table[15:].iloc[:, ::-1].to_csv(tmp_path / "b.csv", index=False, sep=";", date_format="%d.%m.%Y")
    for given in ([tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "*.csv"):
        texts = texts_of(train_file=given, valid_fraction=0, feature_columns="day")
        labelled = table.drop([3, 20])
        rows = [(one.text_a, one.label, one.row.values[0] * 60) for one in texts.stream("train")()]
        assert rows == [*zip(labelled.body, labelled.label, labelled.day.map(pd.Timestamp.timestamp), strict=True)]
        assert [one.id for one in texts.stream("unlabeled")()] == ["a.csv:3", "b.csv:5"]
    with pytest.raises(UserError, match=r"a\.csv twice"):
        texts_of(train_file=[tmp_path / "a.csv", tmp_path / "*.csv"]).stream("train")
