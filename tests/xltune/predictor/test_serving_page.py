"""The serving page and /docs, used by keyboard in a real browser. Screenshots are left in each test's folder."""

import json

import pytest

from tests.support.browser import needs_browser
from tests.support.devtools import driven
from tests.support.toy_predictor import Toy, served, wide_toy

pytestmark = [pytest.mark.slow, needs_browser]
LOOKS = [(width, scheme) for width in (390, 1280) for scheme in ("light", "dark")]
BACKGROUNDS = {"light": "rgb(255, 255, 255)", "dark": "rgb(20, 23, 27)"}
MARKUP = '"><img src=x onerror=alert(1)><b>'


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with driven(tmp_path_factory.mktemp("browser")) as browser:
        yield browser.open("about:blank")


def fill(tab, address, *values, look=(1280, "light")):
    tab.go(address, *look)
    tab.wait_until("document.activeElement.tagName === 'TEXTAREA'")
    for value in values:
        tab.type(value)
        tab.press("Tab")


def result(tab):
    tab.wait_until("element('submit').ariaDisabled === 'false'")
    return " ".join(tab.value("element('result').innerText").split())


def check_look(tab, address, scheme, picture):
    picture.write_bytes(tab.picture())
    assert tab.value("document.documentElement.scrollWidth <= innerWidth")
    assert tab.value("getComputedStyle(document.body).backgroundColor") == BACKGROUNDS[scheme]
    asked = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
    assert asked and all(url.startswith((address, "data:")) for url in asked)
    assert not tab.seen("Runtime.exceptionThrown") and not tab.seen("Log.entryAdded")


@pytest.mark.parametrize(("width", "scheme"), LOOKS)
def test_a_long_text_waits_and_then_has_its_answer_and_its_cut_in_sight(tab, tmp_path, width, scheme):
    with served(model := Toy(labels=("billing", MARKUP, "shipping_" * 12))) as address:
        fill(tab, address, "slow login " + "and so on " * 800, look=(width, scheme))
        tab.press("Enter")
        assert model.is_waiting.wait(20) and "Waiting" in tab.value("element('result').innerText")
        tab.press("Enter")  # which must not ask again
        model.go_on.set()
        shown = result(tab)
        assert shown.startswith("The text was cut. The model read only its start: 16 tokens")
        assert f"{MARKUP} No review needed" in shown and f"{MARKUP} 96.5% billing 1.8%" in shown
        assert model.batches == [1] and not tab.value("document.querySelectorAll('img').length")
        top, bottom = tab.value("(({ top, bottom }) => [top, bottom])(element('result').getBoundingClientRect())")
        assert 0 <= top < bottom <= tab.value("innerHeight")
        check_look(tab, address, scheme, tmp_path / "long.png")


@pytest.mark.parametrize(("width", "scheme"), LOOKS)
def test_columns_have_fields_and_every_target_is_shown(tab, tmp_path, width, scheme):
    with served(wide_toy()) as address:
        fill(tab, address, "login", "strange things", "1.250", "South", "", look=(width, scheme))
        titles = tab.value("[...document.querySelectorAll('label')].map((label) => label.firstChild.textContent)")
        assert titles == ["subject", "body", "fee", "shop", "day"]
        tab.press("Enter")
        shown = result(tab)
        assert shown.startswith("login Needs review. It is unlike")  # a fee of 1250 would mean billing
        assert "tags urgent" in shown and "Threshold urgent 88.1% 73.1% refund 11.9% 50.0%" in shown
        assert "hours 11.1" in shown
        check_look(tab, address, scheme, tmp_path / "wide.png")


@pytest.mark.parametrize(("width", "scheme"), LOOKS)
def test_the_docs_send_their_example(tab, tmp_path, width, scheme):
    with served(wide_toy()) as address:
        tab.go(f"{address}/docs", width, scheme)
        tab.wait_until("element('reference').innerText.includes('Errors')")
        tab.value("document.querySelector('button').focus()")
        tab.press("Enter")
        tab.wait_until("element('response').innerText.includes('{')")
        status, _, answer = tab.value("element('response').innerText").partition("\n")
        assert status == "200" and "tags_prediction" in json.loads(answer)
        assert f"curl '{address}/predict'" in tab.value("element('command').innerText")
        check_look(tab, address, scheme, tmp_path / "docs.png")


def test_a_pair_by_shortcut_under_a_path_without_its_slash(tab):
    with served(model := Toy(pairs=True), root_path="/tickets") as address:
        fill(tab, f"{address}/tickets", "hello")
        tab.type("shipping")
        tab.press("Enter", control=True)
        assert result(tab).startswith("shipping") and model.batches == [1]
        assert all("/tickets" in event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")[:3])


def test_faults_are_said_in_words(tab):
    with served(wide_toy()) as address:
        fill(tab, address, "", "", "", "", "")
        tab.press("Enter")
        assert result(tab).startswith("No answer Needs review. There is nothing to go by.")
        fill(tab, address, "login", "", "lots", "", "")
        tab.press("Enter")
        assert result(tab) == "Column 'fee': 'lots' is not a number. Correct it, or leave the cell empty."
    tab.press("Enter")
    assert result(tab) == "The server does not answer. Try again."
