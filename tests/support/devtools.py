"""Drives Chromium as a person would, by keys, through the DevTools protocol on a pair of pipes."""

import base64
import contextlib
import itertools
import json
import os
import subprocess
import time

from tests.support.browser import browser_command

_NAMED_KEYS = {"Enter": 13, "Escape": 27, "ArrowDown": 40, "Tab": 9}
_CONTROL = 2


class Browser:
    def __init__(self, send, receive):
        self._send, self._receive, self._numbers, self._buffer = send, receive, itertools.count(1), b""
        self.complaints = []  # script errors, and what the page's policy blocked
        self.events = []

    def call(self, method, session=None, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params} | ({"sessionId": session} if session else {})
        self._send.write(json.dumps(message).encode() + b"\0")
        while (answer := self._next()).get("id") != number:
            self.events.append(answer)
            is_blocked = answer.get("params", {}).get("entry", {}).get("source") == "security"
            self.complaints += [answer] if is_blocked or answer.get("method") == "Runtime.exceptionThrown" else []
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, address, width=1280, height=800, scheme="light"):
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        tab = Tab(self, self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"])
        for domain in ("Page", "Runtime", "Network", "Log"):
            tab.call(f"{domain}.enable")
        tab.call("Emulation.setFocusEmulationEnabled", enabled=True)
        tab.go(address, width, scheme, height)
        return tab

    def _next(self):
        while b"\0" not in self._buffer:
            part = self._receive.read(1 << 16)
            assert part, "Chromium has ended"
            self._buffer += part
        message, _, self._buffer = self._buffer.partition(b"\0")
        return json.loads(message)


class Tab:
    def __init__(self, browser, session):
        self._browser, self._session = browser, session

    def call(self, method, **params):
        return self._browser.call(method, self._session, **params)

    def go(self, address, width=1280, scheme="light", height=None):
        height = height or (800 if width > 600 else 700)
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self._browser.events.clear()
        self.call("Page.navigate", url=address)
        self.wait_for(lambda: self.value("0") == 0 and self.seen("Page.loadEventFired"))

    def seen(self, method):
        """The parameters of such events since the last `go`."""
        return [event["params"] for event in self._browser.events if event.get("method") == method]

    def value(self, script):
        return self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)["result"].get(
            "value"
        )

    def text(self, selector):
        return self.value(f"document.querySelector({json.dumps(selector)})?.textContent")

    def wait_for(self, condition, seconds=30):
        end = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < end, self.value("document.body.innerText")
            time.sleep(0.02)
        return found

    def wait_until(self, script):
        self.wait_for(lambda: self.value(f"Boolean({script})"))

    def type(self, text):
        self.call("Input.insertText", text=text)

    def press(self, *keys, control=False):
        for key in keys:
            typed = {"windowsVirtualKeyCode": _NAMED_KEYS[key]} if key in _NAMED_KEYS else {"text": key}
            typed |= {"text": "\r"} if key == "Enter" else {}
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, modifiers=_CONTROL * control, **typed)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def picture(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def driven(profile):
    (its_input, send), (receive, its_output) = os.pipe(), os.pipe()
    # Chromium reads from descriptor 3 and writes to 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh"]
    command += browser_command(profile, "--remote-debugging-pipe", "about:blank")
    with (
        subprocess.Popen(command, stdin=its_input, stdout=its_output, stderr=subprocess.DEVNULL) as process,
        open(send, "wb", 0) as sending,
        open(receive, "rb", 0) as receiving,
    ):
        os.close(its_input)
        os.close(its_output)
        try:
            yield Browser(sending, receiving)
        finally:
            process.terminate()
