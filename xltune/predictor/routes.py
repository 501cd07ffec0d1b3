"""The server's routes, for any predictor."""

import json
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import Body, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse

from . import schemas
from .lanes import Lanes
from .metrics import CONTENT_TYPE, Metrics
from .reading import Item
from .refusals import MOST_BYTES, MOST_TEXTS, BadArgument
from .schemas import Problem, Question
from .text_predictor import TextPredictor

_PROBLEMS = {
    400: "The body cannot be read as text.",
    413: "The body is too large.",
    422: "The body is not a question that this model accepts.",
    500: "The model failed.",
}
# The pages hold their own styles and scripts, and may call no other server.
_PAGE_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; img-src data:"
)


def make_app(
    model: TextPredictor, most_bytes: int = MOST_BYTES, origins: Sequence[str] = (), root_path: str = ""
) -> FastAPI:
    """Pages on the `origins` may call it. Every route is also found under `root_path`."""
    metrics, about, example = Metrics(model), schemas.about(model), {"text": schemas.example_text(model)}
    usage = f'Send JSON such as {json.dumps(example, ensure_ascii=False)}, or several as "texts": [...].'

    def answer(rows: list[tuple[Item, Question]]) -> list[dict[str, Any]]:
        items, questions = map(list, zip(*rows, strict=True))
        answers = model.answers(items)
        metrics.count_answers(answers, np.array([item.is_empty for item in items]))
        return schemas.replies(model, answers, questions)

    lanes = Lanes(answer)
    app = FastAPI(
        title="Text classifier",
        version=str(model.fingerprint),
        description=f"A request may hold {MOST_TEXTS:,} texts and {most_bytes:,} bytes.",
        servers=[{"url": "."}],  # beside the document, wherever a proxy puts that
        redirect_slashes=False,  # a redirect would lead out of a proxy's sub-path
        docs_url=None,  # FastAPI's own pages load their scripts from the internet
        redoc_url=None,
        lifespan=lambda _: lanes.running(),
    )
    app.add_middleware(_Gate, most_bytes=most_bytes, metrics=metrics)  # type: ignore[arg-type, unused-ignore]
    app.add_middleware(_Unprefixed, prefix=root_path)  # type: ignore[arg-type, unused-ignore]
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "HEAD", "POST"],
            allow_headers=["Authorization"],
        )

    @app.exception_handler(RequestValidationError)
    async def explain_refusal(request: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]  # the usual answer repeats the whole input
        place = ".".join(str(part) for part in first["loc"][:3] if part != "str").encode(errors="replace").decode()
        return JSONResponse(
            {"detail": f"{place[:100]}: {first['msg']}. {usage} Set Content-Type: application/json."}, 422
        )

    @app.exception_handler(Exception)
    async def explain_failure(request: Request, error: Exception) -> JSONResponse:
        cause = str(error) if isinstance(error, BadArgument) else "The server failed. Its log says why."
        return JSONResponse({"detail": cause}, 500)

    problems: Any = {status: {"model": Problem, "description": meaning} for status, meaning in _PROBLEMS.items()}

    @app.post("/predict", response_model=schemas.answer_schema(model), responses=problems)
    async def predict(question: Annotated[Question, Body(examples=[example])]) -> Response:
        """Gives an Answer for `text`, or `results` for `texts`."""
        if (question.text is None) == (question.texts is None):
            raise HTTPException(422, f'Give either "text" or "texts". {usage}')
        try:
            items = list(model.items([question.text] if question.texts is None else question.texts))
        except BadArgument as error:
            raise HTTPException(422, f"{error} {usage}") from None
        characters = sum(len(part) for item in items for part in item)
        found = await lanes.results([(item, question) for item in items], characters)
        return JSONResponse(found[0] if question.texts is None else {"results": found})

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Answers once the model is loaded, and says what it takes and predicts. HEAD works too."""
        return {"status": "ok", **about}

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def prometheus_metrics() -> Response:
        """Requests, their times, the labels given and the signs of drift, for Prometheus."""
        return Response(metrics.page(), media_type=CONTENT_TYPE)

    for path, name in (("/", "page.html"), ("/docs", "docs.html")):
        app.add_api_route(path, _page(name), include_in_schema=False)
    return app


def _page(name: str) -> Callable[[], Awaitable[HTMLResponse]]:
    page, style = (Path(__file__).with_name(one).read_text(encoding="utf-8") for one in (name, "page.css"))
    content = page.replace("/* page.css */", style)

    async def show() -> HTMLResponse:
        return HTMLResponse(content, headers={"Content-Security-Policy": _PAGE_POLICY})

    return show


class _Unprefixed:
    """Takes a proxy's sub-path off a request, unless the proxy has."""

    def __init__(self, app: Callable[..., Awaitable[None]], prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if self._prefix and f"{scope.get('path')}/".startswith(f"{self._prefix}/"):
            scope = scope | {"path": scope["path"].removeprefix(self._prefix) or "/"}
        await self._app(scope, receive, send)


class _Gate:
    """Counts the requests to /predict. Refuses a body by its stated length, or as soon as too much of it has come."""

    def __init__(self, app: Callable[..., Awaitable[None]], most_bytes: int, metrics: Metrics) -> None:
        self._app, self._most, self._metrics = app, most_bytes, metrics

    async def __call__(self, scope: dict[str, Any], receive: Callable[[], Awaitable[Any]], send: Any) -> None:
        if scope.get("method") != "POST" or scope["path"] != "/predict":
            return await self._app(scope, receive, send)
        stated, received = int(dict(scope["headers"]).get(b"content-length", 0)), 0
        began, status = time.perf_counter(), 500

        async def limited() -> Any:
            nonlocal received
            if stated <= self._most:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= self._most:
                    return message
            raise HTTPException(413, f"The body is over {self._most:,} bytes. Send fewer or shorter texts.")

        async def noted(message: dict[str, Any]) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, limited, noted)
        finally:
            self._metrics.count_request(status, time.perf_counter() - began)
