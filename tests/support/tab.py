"""A browser's tab that a test sizes, types into and photographs, by the DevTools protocol over two pipes."""

import base64
import contextlib
import json
import os
import subprocess

from tests.support.browser import browser_command

_KEY_CODES = {"Tab": 9, "Enter": 13}
_CONTROL = 2


class Tab:
    def __init__(self, browser):
        self._browser, self._number, self._unread, self._session, self.events = browser, 0, b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def call(self, method, **params):
        self._number += 1
        message = {"id": self._number, "method": method, "params": params} | self._session
        self._browser.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._next()).get("id") != self._number:
            pass
        assert "result" in answer, answer
        return answer["result"]

    def _next(self):
        while b"\0" not in self._unread:
            more = os.read(self._browser.stdout.fileno(), 1 << 20)
            assert more, "the browser has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def open(self, address, width=1280, scheme="light"):
        height = 800 if width > 600 else 700
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.events.clear()
        self.call("Page.navigate", url=address)
        while not self.seen("Page.loadEventFired"):
            self._next()

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        found = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def wait_for(self, condition):
        """For up to 20 seconds."""
        pause = "await new Promise((go) => setTimeout(go, 10))"
        loop = f"for (let n = 0; n < 2000; n++) {{ if ({condition}) return true; {pause}; }}"
        assert self.value(f"(async () => {{ {loop} }})()"), condition

    def type(self, text):
        self.call("Input.insertText", text=text)

    def press(self, key, *, control=False):
        event = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key], "modifiers": _CONTROL * control}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def photograph(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))


@contextlib.contextmanager
def open_tab(profile):
    """Chromium reads descriptor 3 and writes to 4, so a shell gives it its own input and output under those."""
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 1>&2', "sh", *browser_command(profile, "--remote-debugging-pipe")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as browser:
        try:
            yield Tab(browser)
        finally:
            browser.terminate()
