from xltune.report.mistakes import worst_mistakes


def ranked(report):
    return worst_mistakes(report)[0]


def test_mistakes_are_ranked_beyond_saturation_and_texts_are_read_once_in_order(report):
    calls = []

    def texts(rows):
        calls.append(rows)
        return [[f"text {row}"] for row in rows]

    found = ranked(report("classification", [[0, 1], [0, 60], [0, 99], [80, 0]], [0, 0, 1, 1], texts=texts))
    assert calls == [[0, 1, 3]]
    assert [(m.id, *m.texts, m.labelled, m.predicted) for m in found] == [
        ("row3", "text 3", "class1", "class0"),
        ("row1", "text 1", "class0", "class1"),
        ("row0", "text 0", "class0", "class1"),
    ]
    assert found[2].detail == "73.1% sure"


def test_multilabel_mistakes_rank_by_their_worst_wrong_label(report):
    found = ranked(report("multilabel", [[9, 1], [-2, -9]], [[1, 0], [1, 0]]))
    assert [(m.predicted, m.detail) for m in found] == [
        ("no label", "88.1% sure that class0 does not apply"),
        ("class0, class1", "73.1% sure that class1 applies"),
    ]


def test_regression_mistakes_rank_by_absolute_error(report):
    found = ranked(report("regression", [[2], [0], [1]], [1.0, 3.0, 1.0]))
    assert [(m.id, m.detail) for m in found] == [("row1", "off by 3.000"), ("row0", "off by 1.000")]


def test_numbers_are_rounded_to_what_the_labels_spread_makes_worth_reading(report):
    (found, _) = ranked(report("regression", [[301234.56], [120001]], [250000.0, 120000.0]))
    assert (found.labelled, found.predicted, found.detail) == ("250,000", "301,200", "off by 51,200")
