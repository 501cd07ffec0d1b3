"""The labelling page's server. It listens on loopback, and answers only its own page."""

import contextlib
import os
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from xltune.labelling.sitting import Sitting
from xltune.processors import UserError

_HOSTS = ("127.0.0.1", "localhost")
_MOST_BYTES = 1 << 20
_HERE = Path(__file__).parent
_FILES = {
    "/": (_HERE / "annotate.html", "text/html"),
    "/annotate.js": (_HERE / "annotate.js", "text/javascript"),
    "/page.css": (_HERE.parent / "predictor" / "page.css", "text/css"),
    "/annotate.css": (_HERE / "annotate.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class FromTab(BaseModel):
    tab: str = Field(max_length=64)


class Said(FromTab):
    key: str
    labels: list[str]


def listen(port: int | None) -> socket.socket:
    """Without a port, on any free one."""
    try:
        return socket.create_server((_HOSTS[0], port or 0))
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise UserError(f"--port={port} cannot be used: {reason}. Give another, or leave the flag out.") from None


@contextlib.contextmanager
def serving(sitting: Sitting, listener: socket.socket) -> Iterator[str]:
    """Serves from another thread for the length of the block. Yields the address."""
    config = uvicorn.Config(make_app(sitting), log_config=None, log_level="error", timeout_graceful_shutdown=2)
    server, port = uvicorn.Server(config), listener.getsockname()[1]
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://{_HOSTS[0]}:{port}"
    finally:
        server.should_exit = True
        thread.join()


def make_app(sitting: Sitting) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def only_own_page(request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
        refusal = _refusal(request)
        response = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else await handle(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(UserError)
    def plain_message(_: Request, error: UserError) -> Response:
        return JSONResponse({"detail": str(error)}, 409)

    def file(request: Request) -> Response:
        path, media_type = _FILES[request.scope["path"]]
        return Response(path.read_bytes(), media_type=media_type)

    for route in _FILES:
        app.get(route)(file)

    @app.post("/next")
    def next_text(asked: FromTab) -> dict[str, Any]:
        return sitting.view(asked.tab)

    @app.post("/answer")
    def answer(said: Said) -> dict[str, Any]:
        sitting.answer(said.tab, said.key, said.labels)
        return sitting.view(said.tab)

    @app.post("/undo")
    def undo(asked: FromTab) -> dict[str, Any]:
        sitting.undo(asked.tab)
        return sitting.view(asked.tab)

    @app.post("/finish")
    def finish() -> dict[str, Any]:
        sitting.is_finished.set()
        return {}

    return app


def _refusal(request: Request) -> tuple[int, str] | None:
    """Another site can give its own name to this address, or send it a form. It cannot send JSON without asking."""
    headers = request.headers
    host = headers.get("host", "")
    if host.partition(":")[0] not in _HOSTS or headers.get("origin", f"http://{host}") != f"http://{host}":
        return 403, "Only the page at the address that xltune printed may use this server."
    if request.method != "POST":
        return None
    if headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        return 415, "Send application/json."
    size = headers.get("content-length", "")
    return None if size.isdigit() and int(size) <= _MOST_BYTES else (413, f"Send at most {_MOST_BYTES:,} bytes.")
