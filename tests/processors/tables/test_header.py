"""No row of data is lost above a header, and no title, total or implausible column is taken for data."""

import pytest

from tests.processors.tickets import SINGLE, TEXTS, table
from xltune.processors import UserError

SCORES = [(text, number / 8) for number, text in enumerate(TEXTS)]
CLASSES = [(text, str(number % 2)) for number, text in enumerate(TEXTS)]


@pytest.mark.parametrize("at", [1, 7, 19])
@pytest.mark.parametrize("rows", [SINGLE, sorted(SINGLE, key=lambda row: row[1])], ids=["mixed", "sorted"])
@pytest.mark.parametrize("header", [[], [("Meldung", "Urteil")]], ids=["bare", "unfamiliar"])
def test_rows_of_data_are_never_a_title(read, notices, at, rows, header):
    rows = [*rows[:at], ("description", "topic"), *rows[at:]]
    assert read("a.csv", table(header + rows)) == rows
    assert at + len(header) > 19 or "is read as data, like the rows above it" in notices.text


@pytest.mark.parametrize("title", ["Version,1\n", "Tickets of March, exported by the support desk\n", "# Note\n\n"])
def test_a_title_above_a_header_is_still_skipped(read, title):
    assert read("a.csv", title + table([("text", "label"), *CLASSES])) == CLASSES


@pytest.mark.parametrize("rows", [SCORES, CLASSES], ids=["scores", "classes"])
@pytest.mark.parametrize("missing", ["NaN", "N/A", "inf"])
def test_a_first_row_without_a_number_is_no_header(read, rows, missing):
    content = table([("Far too late", missing), *rows])
    with pytest.raises(UserError, match=f"line 1: the (label|score) '{missing}'"):
        read("a.csv", content)
    assert len(read("a.csv", content, "test")) == 25


def test_a_sentence_is_never_silently_a_header(read, notices):
    assert read("a.csv", table([("What did you think of the service", "Mark"), *CLASSES])) == CLASSES
    assert "If it is data, set --noheader" in notices.text


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("rows", [SINGLE, SCORES, CLASSES], ids=["names", "scores", "classes"])
def test_a_total_under_a_headerless_table_is_no_example(read, rows, order):
    content = table([*(row[::order] for row in rows), ("Total", 24)], delimiter="\t")
    with pytest.raises(UserError, match=r"line 25: 'Total' .* row of totals"):
        read("a.tsv", content)
    assert read("a.tsv", content, skip_bad_rows=True) == rows


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "title", ["Tickets of March\n\n", "Tickets,\nMarch 2024,\n,\n", "# Exported: Monday, 3 March\n# Source: desk\n"]
)
def test_a_title_above_a_headerless_table_is_skipped(read, notices, title, order):
    content = title + table(row[::order] for row in SINGLE)
    assert read("a.csv", content) == SINGLE
    assert [text for text, _ in read("a.csv", content, "test")] == TEXTS
    assert "row(s) of title above the data" in notices.text


def test_a_short_first_row_that_is_not_set_off_may_be_a_text(read):
    with pytest.raises(UserError, match=r"line 1: .*If it is a title or a note, remove it"):
        read("a.csv", "Tickets of March\n" + table(SINGLE))


@pytest.mark.parametrize(
    "date", ["2024-03-0{}", "0{}/03/2024", "{}.3.2024 09:15", "March {}, 2024", "Mon Apr 0{} 22:19:45 PDT 2009"]
)
def test_dates_and_nearly_empty_columns_are_not_candidates(read, date):
    rows = [(date.format(n % 3 + 1), *row, "call back after five" if n == 3 else "") for n, row in enumerate(SINGLE)]
    assert read("a.csv", table([("when", "what", "who", "remark"), *rows])) == read("a.csv", table(rows)) == SINGLE
