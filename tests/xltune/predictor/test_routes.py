import http.client
import json
import math
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from scipy.special import expit, softmax

import xltune
from tests.support.serving import ask
from tests.support.toy_predictor import LABELS, Toy, served, wide_toy
from xltune.predictor import server


def request(address, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=20)
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    with connection.getresponse() as answer:
        return answer.status, answer.headers, answer.read().decode()


def metrics_of(address):
    families = text_string_to_metric_families(request(address, "GET", "/metrics")[2])
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


@pytest.fixture(scope="module")
def address():
    with served(Toy(), most_bytes=5000, origins=["https://help.example.com"], root_path="/tickets") as found:
        yield found


def test_an_answer_names_its_model_and_its_cut_and_gives_top_labels_on_request(address):
    plain = ask(f"{address}/predict", {"text": "login " + "x " * 14})[1]
    assert list(plain) == ["prediction", "confidence", "familiarity", "needs_review", "truncated", "fingerprint"]
    assert (plain["prediction"], plain["truncated"], plain["fingerprint"]) == ("login", False, "f1f2")
    cut, empty = ask(f"{address}/predict", {"texts": ["shipping login shipping" + " x" * 13, " "], "top_k": 2})[1][
        "results"
    ]
    expected = [{"label": LABELS[n], "probability": pytest.approx(softmax([0, 4, 8])[n])} for n in (2, 1)]
    assert cut["truncated"] and cut["top_labels"] == expected
    assert (empty["prediction"], empty["needs_review"], "top_labels" in empty) == (None, True, False)


@pytest.mark.parametrize(
    "model",
    [Toy(), Toy(pairs=True), Toy("regression", ()), Toy("multilabel"), Toy(columns=[["a", "b"]]), wide_toy()],
    ids=["text", "pair", "score", "multi-label", "two columns", "wide"],
)
def test_the_documented_example_is_accepted_and_every_field_of_its_answer_is_documented(model):
    with served(model) as address:
        document = ask(f"{address}/openapi.json")[1]
        body = document["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
        status, answer = ask(f"{address}/predict", body["schema"]["examples"][0] | {"top_k": 9, "probabilities": True})
    schema = document["components"]["schemas"]["Answer"]
    assert status == 200 and set(schema["required"]) <= set(answer) <= set(schema["properties"])


def test_a_record_gets_every_target_with_its_thresholds():
    record = {"subject": "login", "body": "", "fee": 100, "shop": None, "day": "2024-03-31"}
    with served(wide_toy()) as address:
        answer = ask(f"{address}/predict", {"text": record, "top_k": 1})[1]
        status, refusal = ask(f"{address}/predict", {"text": "login"})
        assert metrics_of(address)["xltune_labels_total", "urgent", "tags"] == 1
    assert (answer["prediction"], answer["tags_prediction"]) == ("billing", ["urgent"])
    assert answer["hours_prediction"] == pytest.approx(2.1)
    assert answer["tags_top_labels"] == [
        pytest.approx({"label": "urgent", "probability": expit(2), "threshold": expit(1)})
    ]
    assert status == 422 and '"fee": 50.0, "shop": "north", "day": "2024-01-01"' in refusal["detail"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"text": 5}', 422),
        (b'{"text": "a", "top_k": -1}', 422),
        (b'{"text": ', 422),
        (b'{"text": "\xff"}', 400),
        (b'{"text": "%s"}' % (b"a" * 5000), 413),
        (b'{"text": "broken"}', 500),
    ],
    ids=lambda value: str(value)[:30],
)
def test_each_error_is_as_documented(address, body, status):
    found, _, text = request(address, "POST", "/predict", body, Content_Type="application/json")
    document = ask(f"{address}/openapi.json")[1]
    schema = document["paths"]["/predict"]["post"]["responses"][str(status)]["content"]["application/json"]["schema"]
    fields = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["properties"]
    assert found == status and {name: type(value) for name, value in json.loads(text).items()} == {"detail": str}
    assert {name: field["type"] for name, field in fields.items()} == {"detail": "string"}


def test_only_a_named_origin_may_read_answers(address):
    def allowed(origin, method, body=None, **more):
        headers = request(address, method, "/predict", body, Origin=origin, **more)[1]
        return headers["Access-Control-Allow-Origin"]

    asking = {"Access_Control_Request_Method": "POST", "Access_Control_Request_Headers": "content-type"}
    named = "https://help.example.com"
    assert allowed(named, "OPTIONS", **asking) == allowed(named, "POST", b"a" * 5001) == named
    assert allowed(f"{named}.org", "OPTIONS", **asking) is allowed("null", "POST", b"{}") is None
    with served(Toy()) as address:
        assert allowed(named, "OPTIONS", **asking) is allowed(named, "POST", b"{}") is None


@pytest.mark.parametrize("prefix", ["", "/tickets"])
def test_a_proxy_may_strip_its_path_or_pass_it_on(address, prefix):
    assert request(address, "HEAD", f"{prefix}/health")[::2] == (200, "")
    assert ask(f"{address}{prefix}/predict", {"text": "login"})[1]["prediction"] == "login"
    assert ask(f"{address}{prefix}/openapi.json")[1]["servers"] == [{"url": "."}]
    for page in ("/", "/docs"):
        status, _, text = request(address, "GET", prefix + page)
        assert status == 200 and "--ink:" in text and "://" not in text and 'href="/' not in text


def test_the_metrics_count_requests_labels_and_the_signs_of_drift():
    with served(Toy()) as address:
        assert math.isnan(metrics_of(address)["xltune_unfamiliar_share",])
        ask(f"{address}/predict", {"texts": ["login", "login strange", "billing" + " x" * 20, "login", ""]})
        ask(f"{address}/predict", {})
        found = metrics_of(address)
        ask(f"{address}/predict", {"texts": ["login"] * 1000})
        assert metrics_of(address)["xltune_unfamiliar_share",] == 0
    counts = ("texts", "empty_texts", "truncated_texts", "unfamiliar_texts", "needs_review_texts")
    assert [found[f"xltune_{name}_total",] for name in counts] == [4, 1, 1, 1, 1]
    assert found["xltune_unfamiliar_share",] == found["xltune_needs_review_share",] == 0.25
    assert [found["xltune_labels_total", label, ""] for label in LABELS] == [1, 3, 0]
    assert found["xltune_requests_total", "200"] == found["xltune_requests_total", "422"] == 1
    assert found["xltune_request_seconds_count",] == 2 and found["xltune_model_info", "f1f2", "toy"] == 1


@pytest.mark.parametrize("large", [{"text": "slow " * 5000}, {"texts": ["slow"] * 100}], ids=["long", "many"])
def test_a_small_request_does_not_wait_for_a_large_one(large):
    with served(model := Toy()) as address, ThreadPoolExecutor() as clients:
        waiting = clients.submit(ask, f"{address}/predict", large)
        assert model.is_waiting.wait(20)
        assert ask(f"{address}/predict", {"text": "login"})[1]["prediction"] == "login" and not waiting.done()
        model.go_on.set()
        assert waiting.result()[0] == 200


def test_requests_that_wait_share_a_batch_and_a_failure_is_only_its_own():
    with served(model := Toy()) as address, ThreadPoolExecutor(8) as clients:
        clients.submit(ask, f"{address}/predict", {"text": "slow"})
        assert model.is_waiting.wait(20)
        waiting = [clients.submit(ask, f"{address}/predict", {"text": text}) for text in (*LABELS, "broken")]
        time.sleep(0.3)
        model.go_on.set()
        found = [one.result() for one in waiting]
    assert [answer.get("prediction") for _, answer in found] == [*LABELS, None] and found[3][0] == 500
    assert np.max(model.batches) > 1


def test_origins_are_written_as_browsers_write_them():
    given = ["HTTPS://Help.Example.com/", "https://a.example:443", " http://localhost:3000"]
    assert [*map(server._origin, given)] == ["https://help.example.com", "https://a.example", "http://localhost:3000"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"cors_origins": "*"}, "not an origin"),
        ({"cors_origins": "help.example.com"}, "not an origin"),
        ({"min_confidence": 0.5}, "cannot go with --min_confidence"),
        ({"do_eval": True}, "cannot go with --do_eval"),
        ({"output_dir": None}, "needs --output_dir"),
        ({"output_dir": "no/such"}, "no model in no/such"),
        ({"serve": None, "host": "127.0.0.1"}, "--host is for --serve"),
        ({}, "Cannot listen on"),
    ],
)
def test_serving_is_refused_before_a_model_is_opened(tmp_path, flags, cause):
    (tmp_path / "notes.txt").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(xltune.UserError, match=cause):
        xltune.run(**{"serve": True, "output_dir": tmp_path, "port": taken.getsockname()[1]} | flags)
