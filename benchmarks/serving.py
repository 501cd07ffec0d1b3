"""Times a portable folder of all-MiniLM-L6-v2: its first answer, and its server beside many and large requests.

    python -m benchmarks.serving --data=DATA --python=.venv-portable/bin/python [--quantize] [--keep=FOLDER]

`--python` is that of an environment with the folder's requirements, as `make portable` sets one up. The clients run
on the same cores as the server. Memory is read from Linux's /proc.
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import xltune
from benchmarks.measuring import MINILM, best_seconds, measure, print_table, xltune_command

_CLIENTS, _ROUNDS, _LARGE_REQUESTS, _LARGE_BYTES = 32, 3, 10, 990_000
_FIRST_ANSWER = """import sys; sys.path.insert(0, sys.argv[1])
from predictor import Predictor
Predictor(sys.argv[1]).predict(["my card has not arrived"])
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])"""
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def first_answer(python: str, folder: Path) -> None:
    runs = [measure([python, "-c", _FIRST_ANSWER, str(folder)]) for _ in range(3)]
    print(f"First answer: {statistics.median(run.seconds for run in runs):.2f} s, {int(runs[-1].output) / 1024:.0f} MB")


async def ask(connection: Connection, question: dict[str, Any]) -> tuple[dict[str, Any], float]:
    """The answer and its seconds. An HTTP library would take much of the cores that are being measured."""
    (reader, writer), body = connection, json.dumps(question, ensure_ascii=False).encode()
    head = f"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    began = time.perf_counter()
    writer.write(f"{head}\r\n\r\n".encode() + body)
    reply = await reader.readuntil(b"\r\n\r\n")
    assert reply.startswith(b"HTTP/1.1 200"), reply
    content = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", reply)[0]))
    return json.loads(content), time.perf_counter() - began


async def connect(port: int, count: int) -> list[Connection]:
    return [await asyncio.open_connection("127.0.0.1", port) for _ in range(count)]


async def one_text_each(port: int, texts: list[str]) -> np.ndarray:
    """The confidence and the seconds of each text. A client sends its next when it has an answer."""
    waiting, found = iter(enumerate(texts)), np.zeros((len(texts), 2))

    async def client(connection: Connection) -> None:
        for row, text in waiting:
            answer, seconds = await ask(connection, {"text": text})
            found[row] = answer["confidence"], seconds

    await asyncio.gather(*map(client, await connect(port, _CLIENTS)))
    return found


def beside_the_batch_rate(port: int, folder: Path, texts: list[str]) -> None:
    model, found = xltune.load(folder), dict[str, Any]()
    steps = (
        lambda: found.update(batch=model.answers(texts).columns["confidence"]),
        lambda: found.update(served=asyncio.run(one_text_each(port, texts))),
    )
    rates = np.array([[len(texts) / best_seconds(step, 1) for step in steps] for _ in range(_ROUNDS)])
    (batch, served), (confidences, seconds) = np.median(rates, 0), found["served"].T
    share, (median, slow) = np.median(rates[:, 1] / rates[:, 0]), 1000 * np.percentile(seconds, [50, 99])
    print(f"Texts a second in {model.description['precision']}: {batch:,.0f} in one call, {served:,.0f} served")
    print(f"That is {share:.0%}. Latency: median {median:.0f} ms, 99th percentile {slow:.0f} ms")
    print(f"A served confidence differs from the batch's by at most {np.abs(confidences - found['batch']).max():.4f}\n")


async def beside_large_requests(port: int, large: dict[str, Any]) -> tuple[float, float]:
    """The seconds of the slowest small request, and of the slowest large one."""
    own, *others = await connect(port, 1 + _LARGE_REQUESTS)
    answers, waits = asyncio.gather(*(ask(one, large) for one in others)), list[float]()
    while not answers.done():
        waits.append((await ask(own, {"text": "my card has not arrived"}))[1])
        await asyncio.sleep(0.02)
    return max(waits), max(seconds for _, seconds in await answers)


def megabytes(process: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1024


def large_requests(port: int, process: int, texts: list[str], idle: float) -> None:
    def filled(text: str, size: int = _LARGE_BYTES) -> str:
        return (text * (size // len(text) + 1)).encode()[:size].decode(errors="ignore")

    prose, rows = re.sub(r'["\\\n]', "", " ".join(texts)), []
    questions = {
        "Prose": {"text": filled(prose)},
        "Chinese": {"text": filled("我的包裹还没有到，请帮我查一下。")},
        "Punctuation": {"text": filled("!")},
        "One word": {"text": filled("a")},
        "20 texts": {"texts": [filled(prose[1000 * n :], _LARGE_BYTES // 20) for n in range(20)]},
    }
    for title, question in questions.items():
        Path(f"/proc/{process}/clear_refs").write_text("5")  # starts the peak afresh
        small, large = asyncio.run(beside_large_requests(port, question))
        peak = megabytes(process, "VmHWM")
        rows.append([title, f"{small:.2f}", f"{large:.2f}", f"{peak:.0f}", f"{peak / idle:.2f}"])
    header = ["Ten requests of 1 MB", "Slowest small one, s", "Slowest large one, s", "Peak MB", f"Times {idle:.0f} MB"]
    print_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--python", type=Path, required=True)
    parser.add_argument("--quantize", action="store_true")
    parser.add_argument("--keep", type=Path, help="the run's folder; one that is exported already is used as it is")
    options = parser.parse_args()
    data, python = options.data / "panel" / "banking77", str(options.python.absolute())
    with tempfile.TemporaryDirectory() as scratch:
        out = options.keep or Path(scratch, "out")
        if not (folder := out / "export" / "portable").exists():
            flags = {"auto": True, "init_checkpoint": MINILM, "learning_rate": 0, "train_steps": 1, "do_export": True}
            measure(xltune_command(train_file=data / "train.csv", output_dir=out, quantize=options.quantize, **flags))
        texts = list(pd.read_csv(data / "test.csv").text.sample(1500, random_state=0))
        first_answer(python, folder)
        with subprocess.Popen([python, "serve.py", "--port=0"], cwd=folder, stdout=subprocess.PIPE) as server:
            try:
                port = int(server.stdout.readline().rpartition(b":")[2])
                large_requests(port, server.pid, texts, idle=megabytes(server.pid, "VmRSS"))
                beside_the_batch_rate(port, folder, texts)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
