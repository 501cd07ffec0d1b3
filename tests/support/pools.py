"""Made-up pools whose classes are known, an encoder of words, and a stand-in for a language model."""

import contextlib
import http.server
import json
import random
import threading
import zlib

import numpy as np
import pandas as pd

from xltune.api import checked_settings
from xltune.labelling.labelling_inputs import read_inputs
from xltune.labelling.sample_reader import SampleReader

TOPICS = ("billing", "login", "shipping")


def _direction(word):
    return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(48)


def encode(examples):
    """A word such as "login7" lies near "login", and all texts share a large part, as real vectors do."""

    def vector(text):
        words = [1.3 * _direction(word) + _direction(word.rstrip("0123456789")) for word in text.split()]
        return np.mean(words, 0) + 3 * _direction("")

    return [np.array([vector(example.text_a) for example in examples], np.float32)]


def topic_rows(count, topics=TOPICS, seed=0, strays=0.3):
    """`strays` is the share of a text's words that are drawn from any topic."""
    rng = random.Random(seed)

    def text(topic):
        return " ".join(
            f"{rng.choice(topics) if rng.random() < strays else topic}{rng.randrange(99)}" for _ in range(4)
        )

    labels = [topics[row % len(topics)] for row in range(count)]
    return pd.DataFrame({"id": [f"t{row}" for row in range(count)], "text": map(text, labels), "label": labels})


def inputs_of(folder, **flags):
    return read_inputs(checked_settings({"output_dir": folder} | flags), None)


def whole_reader(pool):
    reader = SampleReader(pool, encode)
    reader.read(reader.total, np.inf)
    return reader


@contextlib.contextmanager
def chat_server(reply):
    """Yields its address and the requests so far. `reply(body)` gives the model's words, or a status to fail with."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"key": self.headers["Authorization"]})
            said = reply(body)
            status = said if isinstance(said, int) else 200
            message = {"message": f"No. You sent {self.headers['Authorization']}"}
            content = {"choices": [{"message": {"content": said}}]} if status == 200 else {"error": message}
            with contextlib.suppress(OSError):  # the client has stopped waiting
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After-Ms", "1")
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()


def asked_text(body):
    return json.loads(body["messages"][-1]["content"])["text"]
