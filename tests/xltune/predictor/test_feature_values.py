import datetime
import random
from collections import Counter

import pytest

from xltune.predictor.feature_values import BadValue, Feature
from xltune.processors.feature_kinds import as_written_in, kind_of


def read_column(cells, name="column"):
    counts = Counter(cells)
    return [*map(as_written_in(counts, Feature(name, kind_of(name, counts))).read, cells)]


DATE_FORMS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y/%m/%d %H:%M",
    "%d/%m/%Y %H:%M",
    "%m/%d/%y %I:%M %p",
    "%d.%m.%Y %H:%M",
    "%d-%b-%y %H:%M",
    "%A, %B %d, %Y %I:%M:%S %p",
    "%a %b %d %H:%M:%S +0000 %Y",
]


@pytest.mark.parametrize("form", DATE_FORMS)
def test_dates_are_the_same_however_they_are_written(form):
    rng, epoch = random.Random(0), datetime.datetime(1970, 1, 1)
    minutes = [rng.randrange(20 * 525_600, 60 * 525_600) for _ in range(100)]
    cells = [(epoch + datetime.timedelta(minutes=one, seconds=7)).strftime(form) for one in minutes]
    assert read_column([*cells, "", "n/a"]) == [*minutes, None, None]


def test_a_spreadsheets_count_of_days_is_a_date_if_the_name_or_other_cells_say_so():
    expected = read_column(["2024-08-03", "2024-08-04 18:00"])
    assert read_column(["45507", "45508,75"], "Due date") == read_column(["45507", "2024-08-04 18:00"]) == expected
    assert read_column(["45507", "45508.75"], "salary") == [45507, 45508.75]


def test_a_time_zone_is_taken_off():
    assert read_column(["1970-01-02 01:30+01:30", "1970-01-01 19:00 -0500"]) == [24 * 60, 24 * 60]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["03/04/2024", "05/06/2024"], "day or the month first"),
        (["13/04/2024", "14/04/2024", "04/15/2024"], "does not have the day first"),
        (["2024-01-01", "2024-01-02", "soon"], "'soon', which is not one"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], "'2024-02-30', which is not one"),
        ([*map(str, range(30)), "twelve"], "'twelve', which is not one"),
        (["", " ", "NA"], "is empty"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(cells, cause):
    with pytest.raises(BadValue, match=cause):
        read_column(cells)


@pytest.mark.parametrize(
    "write",
    [
        repr,
        "{:,.2f}".format,
        "{:.6E}".format,
        lambda x: f"{x:,.2f}".translate({44: 46, 46: 44}),
        lambda x: f"{x:,.2f}".replace(",", "\u00a0").replace(".", ",") + " €",
        lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}",
        lambda x: f"{100 * x:.0f}%",
    ],
)
@pytest.mark.parametrize("step", [1, 100])
def test_numbers_are_the_same_however_they_are_written(write, step):
    rng = random.Random(1)
    numbers = [rng.randrange(-5_000, 300_000, step) / 100 for _ in range(200)]
    assert read_column([*map(write, numbers)]) == numbers


@pytest.mark.parametrize("mark", ",.")
def test_thousands_beside_whole_numbers_are_thousands(mark):
    assert read_column(["950", f"1{mark}200", f"12{mark}000", f"3{mark}125"]) == [950, 1200, 12_000, 3125]


def test_true_and_false_are_one_and_zero_but_letters_are_categories():
    for yes, no in [("TRUE", "FALSE"), ("yes", "No"), ("1.0", "0"), ("WAHR", "FALSCH")]:
        assert read_column([yes, no, ""]) == [1, 0, None]
    assert read_column(["M", "F ", "f"]) == ["m", "f", "f"]
    assert read_column(["1", "2.0", "3+"] * 3)[:3] == ["1", "2", "3+"]


def test_a_python_number_has_a_decimal_point_whatever_the_file_had():
    feature = Feature("fee", "number", decimal_mark=",")
    assert [*map(feature.read, [1.125, "1.125", "1,125", True, None, float("nan")])] == [
        1.125,
        1125,
        1.125,
        1,
        None,
        None,
    ]


def test_two_letters_that_could_both_mean_yes_stay_apart():
    assert read_column(["X", "Y", "x"]) == ["x", "y", "x"] and read_column(["Y", "n", "yes"]) == [1, 0, 1]


def test_versions_are_categories_though_some_look_like_dates():
    versions = ["4.10.12", "4.11.12", "4.10.13", "5.1.10", "5.1", "4.1.2", "4.1.3", "4.2.0"]
    assert read_column(versions) == versions and read_column(versions[:4], "App version") == versions[:4]


def test_a_list_is_read_as_a_table_gives_it():
    assert Feature("tags", "category").read(["A", "b"]) == read_column(["A, b"])[0]
