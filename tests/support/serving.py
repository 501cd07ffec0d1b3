"""A portable folder's own programs, run as their users run them. As a program, it asks a folder's server once."""

import contextlib
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request

# That of an environment with only the folder's requirements and Beam: `make portable` sets one up.
PORTABLE_PYTHON = os.environ.get("XLTUNE_PORTABLE_PYTHON")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def serving(folder, *flags):
    return started([PORTABLE_PYTHON or sys.executable, "serve.py", "--port=0", *flags], folder)


@contextlib.contextmanager
def started(command, folder=None):
    """Yields the address."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


def ask(address, body=None):
    """The status and the JSON of the answer."""
    content = None if body is None else json.dumps(body).encode()
    try:
        with _DIRECT.open(
            urllib.request.Request(address, content, {"Content-Type": "application/json"}), timeout=60
        ) as answer:
            return answer.status, json.load(answer)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


if __name__ == "__main__":
    with serving(sys.argv[1]) as address:
        print(json.dumps(ask(f"{address}/predict", {"text": "My parcel is late"})))
