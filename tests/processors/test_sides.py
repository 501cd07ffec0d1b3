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


def test_a_text_that_every_group_has_does_not_make_them_one():
    table = tickets(120).assign(site=[f"s{row // 20}" for row in range(120)])
    table.loc[::10, ["subject", "body"]] = "Thanks for the help"
    folds = pd.Series(folds_of(table, 3, group_column="site"))
    assert (folds.groupby(table.site).nunique() == 1).all() and folds.value_counts().tolist() == [40] * 3


def test_a_text_of_two_small_groups_keeps_them_together():
    table = tickets(120).assign(site=[f"s{row // 4}" for row in range(120)])
    table.loc[60:, "body"] = table.body[:60].to_numpy()
    folds = folds_of(table, group_column="site")
    assert np.array_equal(folds[:60], folds[60:]) and len(set(folds)) == 5


@pytest.mark.parametrize("sizes", [[20] * 30, [150, 120, 90, 2], [*[30] * 12, *[1] * 6]])
def test_large_groups_give_about_the_wanted_share(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    table = tickets(len(groups)).assign(site=groups, label=[f"c{group % (len(sizes) // 4)}" for group in groups])
    dev = [int(one.id) for one in texts_of(train_file=table, group_column="site").stream("dev")()]
    assert 0.05 <= len(dev) / len(table) <= 0.3 and np.isin(groups, groups[dev]).sum() == len(dev)
    assert len(dev) == 60 or len(set(sizes)) > 1


def test_a_typed_number_is_read_as_python_gives_it():
    fees = [5, *(1.125 + row for row in range(29))]
    texts = texts_of(train_file=tickets(30).assign(fee=fees), valid_fraction=0, feature_columns="fee")
    assert [one.row.values[0] for one in texts.stream("train")()] == fees


def test_one_slip_does_not_make_a_further_targets_scores_classes():
    table = tickets(30).assign(stars=["n/a", *(str(row % 5) for row in range(29))])
    texts = texts_of(train_file=table, label_column="label,stars", is_regression=True, valid_fraction=0)
    assert (texts.task.kind, texts.further[0].kind) == ("classification", "regression")


def test_rows_without_a_text_are_divided_by_their_columns():
    table = tickets(60).drop(columns="subject").assign(size=range(60))
    table.loc[:29, "body"] = ""
    assert len(set(folds_of(table, feature_columns="size")[:30])) == 5


def test_a_dev_row_with_only_a_further_label_is_not_one_that_is_trained_on():
    train, new = tickets(30).assign(team=["red", "blue"] * 15), tickets(6, seed=1).assign(team="red")
    dev = pd.concat([new[:4], new[4:].assign(label=None), train[:3].assign(label=None)])
    texts = texts_of(train_file=train, dev_file=dev, label_column="label,team")
    assert [one.text_a for one in texts.partly_labelled("dev")] == list(new.body[4:])
