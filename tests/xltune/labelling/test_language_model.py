"""The teacher, against a stand-in server on loopback. With XLTUNE_LLM_URL, also against a real one."""

import collections
import json
import os
import time

import pytest

import xltune
from tests.support.pools import TOPICS, asked_text, chat_server, inputs_of, topic_rows, whole_reader
from xltune.labelling import language_model
from xltune.labelling.answers import Answer
from xltune.labelling.language_model import KeptAnswers, LanguageModel, label_in
from xltune.labelling.learner import Learner
from xltune.labelling.next_rows import for_a_person

ROWS = topic_rows(150)
TRUTH = dict(zip(ROWS.text, ROWS.label, strict=True))
KEY = "sk-not-a-real-key"


@pytest.fixture
def teach(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pool = inputs_of(tmp_path, unlabeled_file=ROWS[["id", "text"]], labels=TOPICS).pool
    sample = whole_reader(pool).sample(pool.classes)

    def ask(url, rows):
        kept, teacher = KeptAnswers(str(tmp_path)), LanguageModel(url, "some-model")
        teacher.check()
        requests, _ = language_model.requests_left(pool, kept, "some-model", rows)
        taught = language_model.ask(teacher, pool, sample, kept, requests)
        return {one.example.text_a: one.labels for one in taught.answers.values()}

    return ask


def rightly(body):
    return json.dumps({"label": TRUTH[asked_text(body)]})


def test_no_answer_is_paid_for_twice_and_the_key_is_not_stored(teach, tmp_path):
    def reply(body):
        return f"I was sent {KEY}" if TRUTH[asked_text(body)] == "login" else rightly(body)

    with chat_server(reply) as (url, requests):
        first = teach(url, 30)
        assert first == {text: () if TRUTH[text] == "login" else (TRUTH[text],) for text in map(asked_text, requests)}
        assert teach(url, 30) == first and len(requests) == 30
        assert len(teach(url, 40)) == len(requests) == 40
    assert {one["key"] for one in requests} == {f"Bearer {KEY}"}
    assert KEY not in (tmp_path / "llm_answers.jsonl").read_text()


@pytest.mark.parametrize("fault", [429, 503, "slow"])
def test_a_request_that_fails_is_made_again(teach, monkeypatch, fault):
    monkeypatch.setattr(language_model, "_TIMEOUT_SECONDS", 0.5)
    tries = collections.Counter()

    def reply(body):
        tries[asked_text(body)] += 1
        if tries[asked_text(body)] > 1:
            return rightly(body)
        time.sleep(0.7 * (fault == "slow"))
        return "too late" if fault == "slow" else fault

    with chat_server(reply) as (url, _):
        assert teach(url, 4) == {text: (TRUTH[text],) for text in tries} and len(tries) == 4


def test_a_server_that_goes_down_leaves_its_answers_and_a_rerun_asks_for_the_rest(teach):
    answered = []
    with chat_server(lambda body: 500 if len(answered) >= 10 else answered.append(1) or rightly(body)) as (url, sent):
        first = teach(url, 60)
    assert len(first) == len(answered) and len({asked_text(body) for body in sent}) < 25
    with chat_server(rightly) as (url, sent):
        assert len(teach(url, 60)) == 60
    assert len(sent) == 60 - len(first)


def test_a_server_that_takes_no_schema_is_asked_without_one(teach):
    with chat_server(lambda body: 400 if "response_format" in body else TRUTH[asked_text(body)]) as (url, requests):
        assert all(teach(url, 20).values())
    assert len(requests) <= 24


@pytest.mark.parametrize(("status", "message"), [(401, "OPENAI_API_KEY"), (404, "--llm_model"), (500, "no request")])
def test_a_refusal_ends_the_call_without_showing_the_key(teach, status, message):
    with chat_server(lambda _: status) as (url, _), pytest.raises(xltune.UserError, match=message) as refusal:
        teach(url, 30)
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize("url", ["127.0.0.1:8080", "http://me:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret"])
def test_an_address_must_be_plain(url):
    with pytest.raises(xltune.UserError, match="must be an address") as refusal:
        language_model.check_address(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("key", ["sk-\u201cquoted\u201d", "sk-two\nlines"])
def test_a_key_that_cannot_be_sent_is_refused_without_showing_it(monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with chat_server(rightly) as (url, _), pytest.raises(xltune.UserError, match="OPENAI_API_KEY") as refusal:
        LanguageModel(url, "some-model")
    assert "sk-" not in str(refusal.value)


@pytest.mark.parametrize("field", ["text_digest", "model", "reply", "chosen_as"])
def test_a_kept_answer_that_lacks_a_field_is_refused(tmp_path, field):
    record = {"text_digest": "00", "model": "some-model", "reply": "login", "chosen_as": "unsure"}
    for damaged in (record | {field: None}, {name: value for name, value in record.items() if name != field}):
        (tmp_path / "llm_answers.jsonl").write_text(json.dumps(damaged))
        with pytest.raises(xltune.UserError, match="is damaged"):
            KeptAnswers(str(tmp_path))


@pytest.mark.parametrize("labels", [("login",), ()])
def test_a_skipped_row_is_not_asked_again_whatever_the_model_said(tmp_path, labels):
    pool = inputs_of(tmp_path, unlabeled_file=ROWS[["text"]], labels=TOPICS).pool
    sample = whole_reader(pool).sample(pool.classes)
    said = [Answer(one, labels, "unsure", "llm") for one in sample.examples[:40]]
    skips = [Answer(one, (), "unsure") for one in sample.examples[:30]]
    for answers in (said + skips, skips + said):
        now = pool.with_answers(answers)
        assert {pick.row for pick in for_a_person(Learner(sample, now.answers), 150)} == set(range(30, 150))
        assert {one.labels for one in now.answers.values()} == {labels}


def test_the_prompt_has_a_shortlist_with_descriptions_and_the_nearest_rows_of_a_person(tmp_path):
    pool = inputs_of(tmp_path, unlabeled_file=ROWS[["text"]], labels=TOPICS).pool
    sample = whole_reader(pool).sample(pool.classes)
    kinds = [("unsure", "person"), ("random", "person"), ("unsure", "llm")]
    answers = [Answer(one, (TRUTH[one.text_a],), *kinds[row % 3]) for row, one in enumerate(sample.examples[:90])]
    classes = {"billing": "Charges and refunds", "login": "", "shipping": "Parcels"}
    learner = Learner(sample, pool.with_answers(answers).answers)
    system, *turns, last = language_model.prompt(learner, classes, 100, ["login", "billing"])
    assert system["content"].endswith("\n- billing: Charges and refunds\n- login")
    assert json.loads(last["content"]) == {"text": sample.examples[100].text_a}
    usable = [row for row in range(0, 90, 3) if answers[row].labels != ("shipping",)]
    nearest = sorted(usable, key=lambda row: sample.space.texts[row] @ sample.space.texts[100])[-8:]
    shown = [[*json.loads(turn["content"]).values()] for turn in turns]
    assert shown == [[part] for row in nearest for part in (answers[row].example.text_a, *answers[row].labels)]


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ('{"label": "lost_card"}', "lost_card"),
        ('```json\n{"label":"Billing"}\n```', "billing"),
        ("<think>lost_card?</think>\nLabel: **billing**.", "billing"),
        ("Lost card", "lost_card"),
        ('{"label": 7}', "7"),
        ("It is not billing.", None),
        ('{"label": "none of these"}', None),
        ("", None),
    ],
)
def test_a_reply_counts_only_if_it_is_a_label(reply, label):
    assert label_in(reply, dict.fromkeys(("billing", "lost_card", "7"), "")) == label


@pytest.mark.skipif("XLTUNE_LLM_URL" not in os.environ, reason="needs XLTUNE_LLM_URL, such as that of a llama-server")
def test_a_real_server_answers_within_the_schema(teach, tmp_path):
    assert len(teach(os.environ["XLTUNE_LLM_URL"], 4)) == 4
    replies = [record["reply"] for record in KeptAnswers(str(tmp_path)).records]
    assert all(reply in TOPICS or json.loads(reply) == {"label": "none of these"} for reply in replies)
