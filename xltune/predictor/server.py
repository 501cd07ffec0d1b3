"""Serves the model of a portable folder over HTTP: python serve.py [--port=8000]

Open the printed address to try a text, or /docs for the routes. There is no login and no TLS, so put a proxy that has
both in front of it before you give it another --host.
"""

import argparse
import contextlib
import re
import socket
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import threadpoolctl
import uvicorn

from .onnx_predictor import Predictor
from .refusals import MOST_BYTES, UserError
from .routes import make_app
from .schemas import example_text
from .text_predictor import TextPredictor

_SECONDS_TO_FINISH = 5  # for open requests, once the server is told to stop. A stalled upload would never finish.
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*://[^/\s*?#@]+)/?")
_USUAL_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


@dataclass(frozen=True, kw_only=True)
class Options:
    host: str = "127.0.0.1"
    port: int = 8000
    cors_origins: Sequence[str] = ()
    root_path: str = ""
    max_bytes: int = MOST_BYTES


def run_server(open_model: Callable[[], TextPredictor], options: Options) -> None:
    """Until it is stopped. Wrong options and a port that is taken are refused before the model is opened."""
    origins = [*map(_origin, options.cors_origins)]
    root_path = "".join(f"/{part}" for part in options.root_path.split("/") if part)
    # After each small product, NumPy's threads would spin on the cores that the model needs.
    with _listener(options.host, options.port) as listener, threadpoolctl.threadpool_limits(1, "blas"):
        model = open_model()
        model.answers([example_text(model)])  # a runtime's first call is slow
        app = make_app(model, options.max_bytes, origins, root_path)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
        print(f"Serving on http://{_address(options.host, listener.getsockname()[1])}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _origin(given: str) -> str:
    """As a browser writes it in its Origin header."""
    if not (match := _ORIGIN.fullmatch(given.strip().lower())):
        raise UserError(f"--cors_origins: {given!r} is not an origin. Name each site, as in https://help.example.com.")
    return _USUAL_PORT.sub(r"\1\2", match[1])


def _listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {_address(host, port)}: {error}. Give another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body waits 40 ms behind its header
    return listener


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default=Options.host, help="the default is reached from this machine alone")
    parser.add_argument("--port", type=int, default=Options.port, help="0 takes a free one")
    parser.add_argument(
        "--cors_origins",
        type=lambda given: given.split(",") if given else (),
        default="",
        help="sites whose pages may call the server, with commas between them",
    )
    parser.add_argument("--root_path", default="", help="the sub-path, if a proxy passes it on with each request")
    parser.add_argument("--max_bytes", type=int, default=Options.max_bytes, help="of a request's body")
    parser.add_argument("--threads", type=int, help="for the model; the default is one for each usable core")
    flags = vars(parser.parse_args())
    threads = flags.pop("threads")
    try:
        run_server(lambda: Predictor(folder, threads=threads), Options(**flags))
    except UserError as error:
        sys.exit(f"Error: {error}")
