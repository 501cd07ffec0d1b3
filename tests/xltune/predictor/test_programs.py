import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import xltune
from tests.support import ROOT, command
from tests.support.reviews import reviews, run, write_examples
from tests.support.serving import PORTABLE_PYTHON, ask, serving, started
from xltune.predictor import onnx_predictor

pytestmark = pytest.mark.slow
TEXTS = list(reviews(96, seed=3).text)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    stored = shutil.copytree(ROOT / "tests/stored/format_1/run", tmp_path_factory.mktemp("served") / "run")
    run(output_dir=stored, do_export=True)
    return stored / "export/portable"


@pytest.fixture(scope="module")
def address(folder):
    with serving(folder, "--max_bytes=20000") as found:
        yield found


def test_the_server_answers_one_text_or_many_on_loopback(address, folder):
    model = xltune.load(folder)
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", address)
    assert ask(f"{address}/health")[1]["labels"] == model.labels
    assert "/predict" in ask(f"{address}/openapi.json")[1]["paths"]
    status, answer = ask(f"{address}/predict", {"text": TEXTS[0], "probabilities": True})
    assert (status, answer["prediction"]) == (200, "bad")
    assert list(answer["probabilities"].values()) == pytest.approx(model.predict_proba(TEXTS[:1])[0], abs=1e-6)
    results = ask(f"{address}/predict", {"texts": TEXTS})[1]["results"]
    assert [result["prediction"] for result in results] == model.predict(TEXTS)
    assert ask(f"{address}/predict", {"texts": []}) == (200, {"results": []})


def test_the_command_serves_a_run_as_its_portable_folder_does(address, folder):
    body = {"texts": [*TEXTS[:5], "lovely " * 2000], "top_k": 1}
    with started(command(output_dir=folder.parents[1], serve=True, port=0)) as own:
        ours, theirs = (ask(f"{one}/predict", body)[1]["results"] for one in (own, address))
    for one, other in zip(ours, theirs, strict=True):
        assert one.pop("top_labels") == [pytest.approx(other.pop("top_labels")[0], abs=1e-4)]
        assert one == pytest.approx(other, abs=1e-4)
    assert [one["truncated"] for one in ours] == [False] * 5 + [True]


def test_the_dockerfiles_steps_give_a_healthy_server(folder, tmp_path):
    """No image is built. Its files are copied and its commands are run, but on loopback and on a free port."""
    lines = [line.split(" ", 1) for line in (folder / "Dockerfile").read_text().splitlines() if line[:1].isupper()]
    for *patterns, target in (shlex.split(rest) for word, rest in lines if word == "COPY"):
        for path in (path for pattern in patterns for path in folder.glob(pattern)):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / target)
    steps, python = dict(lines), PORTABLE_PYTHON or sys.executable
    assert int(steps["USER"].partition(":")[0]) > 0
    with started([python, *json.loads(steps["ENTRYPOINT"])[1:], "--host=127.0.0.1", "--port=0"], tmp_path) as own:
        check = json.loads(steps["HEALTHCHECK"].partition("CMD")[2].replace(steps["EXPOSE"], own.rpartition(":")[2]))
        subprocess.run([python, *check[1:]], check=True, timeout=60)
        assert ask(f"{own}/predict", {"text": TEXTS[0]})[1]["prediction"] == "bad"


def test_concurrent_clients_get_their_own_answers(address, folder):
    with ThreadPoolExecutor(32) as clients:
        answers = list(clients.map(lambda text: ask(f"{address}/predict", {"text": text})[1], TEXTS))
    expected = xltune.load(folder).predict_proba(TEXTS).max(1)
    assert [answer["confidence"] for answer in answers] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("body", [{}, {"text": 5}, {"text": ["a", "b"]}, {"txt": "a"}, {"text": "a", "texts": ["a"]}])
def test_a_wrong_request_is_told_what_to_send(address, body):
    status, answer = ask(f"{address}/predict", body)
    assert status == 422 and "Send" in answer["detail"]


def test_a_large_body_is_refused_before_it_is_sent(address):
    with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=20) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 20001\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.skipif(not PORTABLE_PYTHON, reason="needs XLTUNE_PORTABLE_PYTHON, as `make portable` prints it")
@pytest.mark.parametrize("ending", ["txt", "tfrecord", "jsonl"])
def test_beam_scores_every_text_of_every_file(folder, tmp_path, ending):
    for part in (0, 1):
        if ending == "txt":
            (tmp_path / f"{part}.txt").write_text("\r\n".join(TEXTS[part::2]) + "\r\n\r\n", "utf-8-sig")
        elif ending == "jsonl":
            (tmp_path / f"{part}.jsonl").write_text("".join(json.dumps({"text": one}) + "\n" for one in TEXTS[part::2]))
        else:
            write_examples(tmp_path / f"{part}.tfrecord", [{"text": [text.encode()]} for text in TEXTS[part::2]])
    flags = [f"--input={tmp_path}/*.{ending}", f"--output={tmp_path}/scored/out"]
    subprocess.run([PORTABLE_PYTHON, folder / "score_with_beam.py", *flags], check=True, timeout=200)
    rows = [json.loads(line) for path in (tmp_path / "scored").iterdir() for line in path.read_text().splitlines()]
    expected = zip(TEXTS, xltune.load(folder).predict(TEXTS), strict=True)
    assert sorted((row["text"], row["prediction"]) for row in rows) == sorted(expected)


def test_a_stalled_upload_does_not_keep_the_server_from_ending(folder):
    command = [PORTABLE_PYTHON or sys.executable, "serve.py", "--port=0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as connection:
                connection.sendall(b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 99\r\n\r\n{")
                assert ask(f"{address}/health")[0] == 200
                server.terminate()
                assert server.wait(60) in (0, -signal.SIGTERM)
        finally:
            server.kill()


@pytest.mark.skipif(not PORTABLE_PYTHON, reason="needs XLTUNE_PORTABLE_PYTHON, as `make portable` prints it")
def test_beam_on_a_cluster_asks_for_a_shared_copy_of_the_model(folder, tmp_path):
    flags = [f"--input={tmp_path}/a.txt", f"--output={tmp_path}/out", "--runner=NoSuchRunner"]
    done = subprocess.run([PORTABLE_PYTHON, folder / "score_with_beam.py", *flags], capture_output=True, check=False)
    assert done.returncode and b"give --model" in done.stderr


@pytest.mark.parametrize("name", ["model.onnx", "tokenizer.json"])
def test_a_folder_with_a_file_of_another_export_is_refused(folder, tmp_path, name):
    mixed = shutil.copytree(folder, tmp_path / "mixed")
    (mixed / name).write_bytes((ROOT / "tests/stored/format_2/students/portable-ngram" / name).read_bytes() + b" ")
    with pytest.raises(xltune.UserError, match=f"{name} is not the file that model.json describes"):
        xltune.load(mixed)


@pytest.mark.parametrize(
    ("limits", "threads"),
    [
        ({}, 6),
        ({"cpu.max": "max 100000\n"}, 6),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
    ],
)
def test_onnx_runtime_gets_the_cores_that_the_process_may_use(folder, tmp_path, monkeypatch, limits, threads):
    (tmp_path / "cpu").mkdir()
    for name, content in limits.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(onnx_predictor, "_CPU_LIMITS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    assert onnx_predictor.open_session(folder / "model.onnx").get_session_options().intra_op_num_threads == threads
