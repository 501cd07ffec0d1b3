"""The labelling page, over HTTP and in a real browser, with made-up vectors."""

import contextlib
import http.client
import http.server
import json
import threading
import time

import pandas as pd
import pytest

import xltune
from tests.support.browser import needs_browser
from tests.support.devtools import driven
from tests.support.pools import TOPICS, inputs_of, topic_rows, whole_reader
from xltune.labelling import annotating
from xltune.labelling.annotation_file import corrections_path, write_corrections
from xltune.labelling.annotation_server import listen
from xltune.labelling.answers import Answer
from xltune.labelling.suspects import suspects_of
from xltune.runs.written import guarding_writes

ROWS = topic_rows(300)
TRUTH = dict(zip(ROWS.text, ROWS.label, strict=True))


class Page:
    def __init__(self, port, folder):
        self.port, self.address, self.file = port, f"http://127.0.0.1:{port}", folder / "annotations.csv"

    def send(self, path, headers=(), **body):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            headers = {"Content-Type": "application/json", **dict(headers)}
            connection.request("POST", f"/{path}", json.dumps({"tab": "a"} | body), headers)
            response = connection.getresponse()
            return response.status, json.load(response)

    def question(self, tab="a"):
        while not (view := self.send("next", tab=tab)[1])["question"] and not view["is_done"]:
            time.sleep(0.01)
        return view["question"]

    def answer(self, labels=None, tab="a"):
        question = self.question(tab)
        labels = [TRUTH[question["text"]]] if labels is None else labels
        assert self.send("answer", tab=tab, key=question["key"], labels=labels)[0] == 200
        return question["text"]

    def saved(self):
        return pd.read_csv(self.file, dtype=str, keep_default_na=False)


@contextlib.contextmanager
def page_of(folder, **flags):
    flags = flags or {"unlabeled_file": ROWS[["id", "text"]], "labels": TOPICS}
    inputs = inputs_of(folder, do_annotate=True, **flags)
    pool, reader = inputs.pool, whole_reader(inputs.pool)

    def work():
        with guarding_writes():
            if pool.texts:
                annotating.label_pool(pool, reader, inputs.annotations, listener)
            else:
                corrections = str(folder / "a.corrections.csv")
                annotating.check_suspects(pool, suspects_of(pool, reader), inputs.annotations, listener, corrections)

    with listen(None) as listener:
        page, thread = Page(listener.getsockname()[1], folder), threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            yield page
        finally:
            with contextlib.suppress(OSError):  # the test has pressed Finish
                page.send("finish")
            thread.join()


def test_each_answer_is_on_disk_at_once_and_a_later_sitting_goes_on(tmp_path):
    with page_of(tmp_path) as page:
        texts = []
        for _ in range(52):
            texts.append(page.answer())
            assert [*page.saved().text] == texts
        texts.append(page.answer([]))
        assert 11 <= sum(page.saved().chosen_as == "random") <= 14
    with page_of(tmp_path) as page:
        view = page.send("next")[1]
        assert view["answered"] == 52 and "95% interval" in view["status"][0]
        assert page.answer() not in texts
        assert [*page.saved().label[:53]] == [*map(TRUTH.get, texts[:52]), ""]


def test_two_tabs_get_different_texts_and_each_undoes_its_own(tmp_path):
    with page_of(tmp_path) as page:
        stale = page.question("a")
        assert page.question("b") != stale
        first, second = page.answer(["login"], "a"), page.answer(["billing"], "b")
        status, refusal = page.send("answer", tab="b", key=stale["key"], labels=["shipping"])
        assert status == 409 and "already answered as 'login'" in refusal["detail"]
        assert page.send("undo", tab="a")[1]["question"]["text"] == first
        assert page.saved()[["text", "label"]].to_numpy().tolist() == [[second, "billing"]]


def test_an_edit_of_the_file_while_the_page_is_open_is_kept(tmp_path):
    with page_of(tmp_path) as page:
        page.answer(["login"])
        page.saved().assign(label="shipping", note="mine").to_csv(page.file, index=False, sep=";")
        page.answer(["billing"])
        assert page.saved()[["label", "note"]].to_numpy().tolist() == [["shipping", "mine"], ["billing", ""]]


def test_a_file_of_that_name_which_is_not_the_pages_is_left_alone(tmp_path):
    ROWS.to_csv(tmp_path / "annotations.csv", index=False)
    with pytest.raises(xltune.UserError, match="not the page's own"):
        inputs_of(tmp_path, do_annotate=True, unlabeled_file=ROWS[["text"]], labels=TOPICS)


def test_added_and_several_labels_come_back_as_training_data(tmp_path):
    with page_of(tmp_path) as page:
        texts = [page.answer(labels) for labels in (['=jobs, "new"'], ["LOGIN", '=JOBS, "new"'])]
    pool = inputs_of(tmp_path / "other", train_file=page.file, unlabeled_file=ROWS[["text"]], labels=TOPICS).pool
    found = {one.example.text_a: one.labels for one in pool.answers.values()}
    assert found == {texts[0]: ('=jobs, "new"',), texts[1]: ("login", '=jobs, "new"')}


def test_only_its_own_page_is_answered(tmp_path):
    with page_of(tmp_path) as page:
        key = page.question()["key"]
        for headers, status in (
            ({"Origin": "http://other.example"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Host": f"other.example:{page.port}"}, 403),
            ({"Content-Type": "text/plain"}, 415),
        ):
            assert page.send("answer", headers, key=key, labels=["login"])[0] == status
            assert page.send("next", headers)[0] == status
        with pytest.raises(xltune.UserError, match="--port"):
            listen(page.port)
    assert not page.file.exists()


def test_a_labelled_table_gets_its_corrections_beside_it(tmp_path):
    rows = topic_rows(120, strays=0).rename(columns={"label": "team"})
    rows.loc[[0, 3], "team"] = "login"
    rows.to_csv(table := tmp_path / "a.csv", index=False)
    before = table.read_bytes()
    with page_of(tmp_path, train_file=table) as page:
        question = page.question()
        assert (question["likeliest"][0], question["current"]) == ("billing", ["login"])
        assert {page.answer(["billing"]), page.answer(["login"])} == set(rows.text[[0, 3]])
    corrections = pd.read_csv(tmp_path / "a.corrections.csv")
    assert corrections[["text", "label_before", "label"]].to_numpy().tolist() == [
        [question["text"], "login", "billing"]
    ]
    assert table.read_bytes() == before


def test_corrections_that_were_made_in_another_folder_stay(tmp_path):
    ROWS.to_csv(table := tmp_path / "a.csv", index=False)
    pool = inputs_of(tmp_path, do_annotate=True, train_file=table).pool
    answers = [Answer(pool.table[0], ("shipping",), "suspect")]
    path = corrections_path(str(tmp_path), str(table), pool, answers)
    with guarding_writes():
        assert write_corrections(path, pool, answers) == 1
    assert corrections_path(str(tmp_path), str(table), pool, answers) == path
    assert corrections_path(str(tmp_path), str(table), pool, []).endswith("a.corrections_2.csv")


@needs_browser
@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_in_a_browser(tmp_path, width, scheme):
    texts = [f"<img src=x onerror=document.title='ran'> مرحبا {'x' * 90} login{number}" for number in range(40)]
    labels = [*TOPICS, "<b>bold</b>", *(f"topic_{number}" for number in range(146))]
    flags = {"unlabeled_file": pd.DataFrame({"text": texts}), "labels": labels}
    with page_of(tmp_path, **flags) as page, driven(tmp_path / "browser") as browser:
        tab = browser.open(page.address, width=width, scheme=scheme)

        def after(*keys):
            """The text that these keys were pressed on, once the next one shows."""
            shown = tab.wait_for(lambda: tab.text("#text") in texts and tab.text("#text"))
            tab.press(*keys)
            tab.wait_for(lambda: tab.text("#text") != shown)
            return shown

        second = tab.wait_for(lambda: tab.text("#choices button:nth-child(2) bdi"))
        assert tab.value("document.documentElement.scrollWidth") <= width
        assert (tab.value("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)") == (
            scheme == "light"
        )
        assert all(
            event["request"]["url"].startswith((page.address, "data:"))
            for event in tab.seen("Network.requestWillBeSent")
        )
        (tmp_path / "page.png").write_bytes(tab.picture())
        answered = [after("2"), after(*"/topic 14", "ArrowDown", "Enter"), after(*"/Jobs", "Enter"), after("s")]
        after("u")
        assert tab.text("#text") == answered[-1] and len(page.saved()) == 3
        after("m", *"/bold", "Enter", *"/job", "Enter", "Enter")
        assert [*page.saved().text] == answered
        assert [*page.saved().label] == [second, "topic_140", "Jobs", '["<b>bold</b>", "Jobs"]']
        assert tab.value("[document.title, document.querySelectorAll('img, b').length]") == ["Label texts", 0]
        assert not browser.complaints

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as site:
            threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
            other = browser.open(f"http://127.0.0.1:{site.server_port}")
            other.wait_for(lambda: other.value("location.port") == str(site.server_port))
            body = json.dumps({"tab": tab.value("sessionStorage.tab")})
            for options in ("mode: 'no-cors'", "headers: {'Content-Type': 'application/json'}"):
                request = f"fetch('{page.address}/undo', {{method: 'POST', body: '{body}', {options}}})"
                assert other.value(f"{request}.then((answer) => answer.json()).catch(() => 'blocked')") == "blocked"
            site.shutdown()
        assert len(page.saved()) == 4
