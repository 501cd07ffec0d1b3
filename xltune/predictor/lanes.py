"""Puts the server's requests into batches. Large requests have a lane of their own, so a small one never waits."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Work = Callable[[list[Any]], list[Any]]  # from a batch of rows to a result for each

_SMALL_TEXTS, _SMALL_CHARACTERS = 8, 20_000  # a request with more of either is large
_BATCH_TEXTS = 64  # a large request goes in parts of this size, so several take turns, and memory stays level


class Lanes:
    def __init__(self, work: Work) -> None:
        self._small, self._large = _Lane(work, _BATCH_TEXTS), _Lane(work, 1)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        workers = [asyncio.create_task(lane.run()) for lane in (self._small, self._large)]
        yield
        for worker in workers:
            worker.cancel()

    async def results(self, rows: list[Any], characters: int) -> list[Any]:
        lane = self._small if len(rows) <= _SMALL_TEXTS and characters <= _SMALL_CHARACTERS else self._large
        parts = (rows[start : start + _BATCH_TEXTS] for start in range(0, len(rows), _BATCH_TEXTS))
        return [result for part in parts for result in await lane.submit(part)]


class _Lane:
    """Works on one batch at a time. What arrives meanwhile joins the next batch, until that has `enough` rows."""

    def __init__(self, work: Work, enough: int) -> None:
        self._work, self._enough = work, enough
        self._waiting: asyncio.Queue[tuple[list[Any], asyncio.Future[list[Any]]]] = asyncio.Queue()

    def submit(self, rows: list[Any]) -> "asyncio.Future[list[Any]]":
        result = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((rows, result))
        return result

    async def run(self) -> None:
        with ThreadPoolExecutor(1) as thread:  # always the same, since each thread keeps memory of its own
            while True:
                batch = [await self._waiting.get()]
                while not self._waiting.empty() and sum(len(rows) for rows, _ in batch) < self._enough:
                    batch.append(self._waiting.get_nowait())
                await self._answer(batch, thread)

    async def _answer(self, batch: list[Any], thread: ThreadPoolExecutor) -> None:
        try:
            rows = [row for own, _ in batch for row in own]
            found = iter(await asyncio.get_running_loop().run_in_executor(thread, self._work, rows))
        except Exception as error:  # only the request that causes it is to fail, and the server goes on
            if len(batch) > 1:
                for request in batch:
                    await self._answer([request], thread)
            elif not batch[0][1].cancelled():
                batch[0][1].set_exception(error)
            return
        for own, result in batch:
            results = [next(found) for _ in own]
            if not result.cancelled():
                result.set_result(results)
