import json

from xltune.processors import Corpus, Example, Task, data_warnings, inspect_corpus


def corpus(**splits):
    def stream(rows):
        return lambda: (Example(str(n), text, label=label) for n, (text, label) in enumerate(rows))

    task = Task("t", "classification", ("a", "b"), "eval_accuracy", False)
    return Corpus(task, {name: stream(rows) for name, rows in splits.items()})


FAULTY = corpus(
    train=[("one two", "a"), ("One  two", "b"), ("", "a"), ("three", "a"), ("three", "a")],
    dev=[("three", "b"), ("four", "b")],
)


def test_the_report_counts_each_fault():
    report = inspect_corpus(FAULTY, max_seq_length=5, count_tokens=lambda batch: [len(e.text_a) for e in batch])
    assert json.loads(json.dumps(report))["splits"]["train"] == {
        "examples": 5,
        "labels": {"a": 4, "b": 1},
        "tokens": {"mean": 5.0, "min": 0, "median": 5, "p95": 8, "max": 8},
        "truncated": 2,
        "truncated_share": 0.4,
        "empty_texts": 1,
        "duplicates": 2,
        "conflicting_labels": 1,
    }
    assert report["splits"]["dev"]["also_in_train"] == 1


def test_the_report_shows_the_first_examples_and_both_ends_of_a_long_text():
    rows = [("start " + "word " * 100 + "@b", "a"), ("two", "b"), ("three", "a"), ("four", "b")]
    found = inspect_corpus(corpus(train=rows, test=[("five", None)]), max_seq_length=5)["first_examples"]
    long, *others = found["train"]
    assert (long["text"][:5], len(long["text"]), long["text"][-2:]) == ("start", 100, "@b")
    assert others == [{"text": "two", "label": "b"}, {"text": "three", "label": "a"}]
    assert found["test"] == [{"text": "five"}]


def test_lengths_without_a_tokenizer_are_called_estimates():
    report = inspect_corpus(corpus(test=[("Well, 山水", None)]), max_seq_length=5)
    assert (report["token_counts"], report["splits"]["test"]["tokens"]["max"]) == ("estimated from words", 6)


def test_warnings():
    expected = ["1 of 5 train texts are empty", "1 train text(s) occur with", "Every dev example", "1 of 2 dev texts"]
    assert all(found.startswith(start) for found, start in zip(data_warnings(FAULTY), expected, strict=True))
    assert data_warnings(corpus(train=[("one", "a"), ("two", "b")], dev=[("three", "a"), ("four", "b")])) == []
