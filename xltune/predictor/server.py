"""Serves the model of a portable folder over HTTP: python serve.py [--port=8000]

Open the printed address to try a text, or /docs for the routes. There is no login and no TLS, so put a proxy that has
both in front of it before you give it another --host.
"""

import argparse
import asyncio
import contextlib
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from .onnx_predictor import Predictor
from .reading import Parts
from .refusals import BadArgument

MOST_BYTES, MOST_TEXTS = 1_000_000, 1000  # of one request
_SECONDS_TO_FINISH = 5  # for open requests, once the server is told to stop. A stalled upload would never finish.

Text = str | tuple[str, str] | dict[str, str | bool | int | float | None]


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"text": "My card has not arrived"}]})

    text: Text | None = Field(
        None, description="One text, a list of two for a pair, or a record with the columns of the training table."
    )
    texts: list[Text] | None = Field(None, max_length=MOST_TEXTS, description="Several, in place of `text`.")
    probabilities: bool = Field(False, description="Also give the probability of every label.")


class Answer(BaseModel):
    model_config = ConfigDict(extra="allow")  # a kind of task may add columns

    prediction: str | float | list[str] | None = Field(
        description="A label, a score, or a list of labels. Null for an empty text, or one below the model's cut-off."
    )
    confidence: float | None = Field(None, description="The probability that the model's best guess is right.")
    familiarity: float | None = Field(None, description="The share of known texts that are less typical than this one.")
    needs_review: bool = Field(description="Whether a person should look at this text.")
    probabilities: dict[str, float] | None = None


class Answers(BaseModel):
    results: list[Answer] = Field(description="In the order of `texts`.")


class Batcher:
    """Runs the model on one batch at a time. The requests that arrive meanwhile make up the next batch."""

    def __init__(self, model: Predictor) -> None:
        self._model = model
        self._waiting: asyncio.Queue[tuple[list[Any], asyncio.Future[Any]]] = asyncio.Queue()

    async def answers(self, texts: list[Any]) -> list[tuple[dict[str, Any], Any]]:
        """For each text its record and its probabilities."""
        result = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((texts, result))
        return await result

    async def work(self) -> None:
        while True:
            requests = [await self._waiting.get()]
            texts = list(requests[0][0])
            while not self._waiting.empty() and len(texts) < MOST_TEXTS:
                requests.append(self._waiting.get_nowait())
                texts += requests[-1][0]
            outcome: Any
            try:
                outcome = await asyncio.to_thread(self._answers, texts)
            except Exception as error:  # its requests fail with it, and the server goes on
                outcome = error
            start = 0
            for own, result in requests:
                if result.cancelled():
                    pass
                elif isinstance(outcome, Exception):
                    result.set_exception(outcome)
                else:
                    result.set_result(outcome[start : start + len(own)])
                start += len(own)

    def _answers(self, texts: list[Parts]) -> list[tuple[dict[str, Any], Any]]:
        answers = self._model.answers(texts)
        return list(zip(answers.records(), answers.probabilities, strict=True))


class BodyLimit:
    """Refuses a body by its stated length, or else as soon as too much of it has come."""

    def __init__(self, app: Callable[..., Awaitable[None]], most: int) -> None:
        self._app, self._most = app, most

    async def __call__(self, scope: dict[str, Any], receive: Callable[[], Awaitable[Any]], send: Any) -> None:
        stated, received = int(dict(scope.get("headers", ())).get(b"content-length", 0)), 0

        async def counted() -> Any:
            nonlocal received
            if stated <= self._most:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= self._most:
                    return message
            raise HTTPException(413, f"The body is over {self._most:,} bytes. Send fewer or shorter texts.")

        await self._app(scope, counted, send)


def make_app(model: Predictor, most_bytes: int = MOST_BYTES) -> FastAPI:
    batcher = Batcher(model)
    about = {key: model.description[key] for key in ("model", "fingerprint", "kind", "labels", "pairs")}
    page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(batcher.work())
        yield
        worker.cancel()

    limits = f"A request may hold {MOST_TEXTS:,} texts and {most_bytes:,} bytes."
    app = FastAPI(title="Text classifier", description=limits, lifespan=lifespan, redoc_url=None)
    app.add_middleware(BodyLimit, most=most_bytes)  # type: ignore[arg-type, unused-ignore]

    @app.exception_handler(RequestValidationError)
    async def explain_refusal(request: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]  # the usual answer repeats the whole input
        place = ".".join(map(str, first["loc"][:3])).encode(errors="replace").decode()[:100]
        usage = 'Send {"text": ...} or {"texts": [...]}, with Content-Type: application/json.'
        return JSONResponse({"detail": f"{place}: {first['msg']}. {usage}"}, 422)

    @app.post("/predict", response_model_exclude_unset=True)
    async def predict(question: Question) -> Answer | Answers:
        """Gives one answer for `text`, or `results` for `texts`."""
        if (question.text is None) == (question.texts is None):
            raise HTTPException(422, 'Send either "text" or "texts".')
        texts = [question.text] if question.texts is None else question.texts
        try:
            items = list(model.items(texts))
        except BadArgument as error:
            pair = '["first", "second"]' if about["pairs"] else '"a text"'
            raise HTTPException(422, f'{error} Send {{"text": {pair}}}, or several as "texts".') from None
        answers = []
        for record, probabilities in await batcher.answers(items):
            if question.probabilities and model.labels and record.get("confidence") is not None:
                record["probabilities"] = dict(zip(model.labels, probabilities.tolist(), strict=True))
            answers.append(Answer(**record))
        return answers[0] if question.texts is None else Answers(results=answers)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Answers once the model is loaded, and says what it predicts."""
        return {"status": "ok", **about}

    @app.get("/", include_in_schema=False)
    async def try_a_text() -> HTMLResponse:
        return HTMLResponse(page)

    return app


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="127.0.0.1", help="the default is reached from this machine alone")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    parser.add_argument("--max_bytes", type=int, default=MOST_BYTES, help="of a request's body")
    parser.add_argument("--threads", type=int, help="for the model; the default is one for each usable core")
    options = parser.parse_args()
    try:
        app = make_app(Predictor(folder, threads=options.threads), options.max_bytes)
    except BadArgument as error:
        sys.exit(f"Error: {error}")
    family, shown = (socket.AF_INET6, f"[{options.host}]") if ":" in options.host else (socket.AF_INET, options.host)
    try:
        listener = socket.create_server((options.host, options.port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on {shown}:{options.port}: {error}. Give another --port or --host.")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body waits 40 ms behind its header
    print(f"Serving on http://{shown}:{listener.getsockname()[1]}", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH)).run(
            [listener]
        )
