from xltune.report.mistakes import worst_mistakes


def ranked(report):
    return worst_mistakes(report)[0]


def test_mistakes_are_ranked_beyond_saturation_and_texts_are_read_once_in_order(report):
    calls = []

    def texts(rows):
        calls.append(rows)
        return [f"text {row}" for row in rows]

    found = ranked(report("classification", [[0, 1], [0, 60], [0, 99], [80, 0]], [0, 0, 1, 1], texts=texts))
    assert calls == [[0, 1, 3]]
    assert [(m.id, m.text, m.labelled, m.predicted) for m in found] == [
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
    assert [(m.id, m.detail) for m in found] == [("row1", "off by 3"), ("row0", "off by 1")]
