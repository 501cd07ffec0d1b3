"""Times portable folders of all-MiniLM-L6-v2 beside other runtimes of it. `runtimes.py` runs this in their environment.

Every time includes tokenising. Each other runtime gets its best batch size, and need not classify. The bare ones get
batches that are sorted by tokens, and need not pool.
"""

import argparse
import functools
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ |= {"CI": "true", "NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}  # or the runtimes report their use

import nncf
import numpy as np
import onnxruntime
import openvino
import tokenizers
from onnxruntime.quantization import quantize_dynamic
from sentence_transformers import SentenceTransformer

_CORES = len(os.sched_getaffinity(0))
_RANGE_TEXTS, _TRIAL_TOKENS = 300, 8000  # the first is Sentence Transformers' default
_ONNX_INT8, _OPENVINO_INT8 = "onnx/model_qint8.onnx", "openvino/openvino_model_qint8_quantized.xml"
Rival = Callable[[list[str], int], object]  # takes texts and a batch size


def batches(tokenizer: Any, texts: list[str], size: int) -> Iterator[dict[str, np.ndarray]]:
    rows = sorted((encoding.ids for encoding in tokenizer.encode_batch_fast(texts)), key=len)
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
        yield {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


def convert(model: str, folder: Path, tokenizer: Any, training_texts: list[str]) -> None:
    """int8 as each runtime's manual has it for a transformer: dynamic for ONNX Runtime, and static for OpenVINO."""
    for backend in ("onnx", "openvino"):
        SentenceTransformer(model, backend=backend).save(str(folder))
    quantize_dynamic(folder / "onnx/model.onnx", folder / _ONNX_INT8)
    exact = openvino.Core().read_model(folder / "openvino/openvino_model.xml")
    samples = nncf.Dataset(list(batches(tokenizer, training_texts[:_RANGE_TEXTS], 1)))
    openvino.save_model(nncf.quantize(exact, samples, model_type=nncf.ModelType.TRANSFORMER), folder / _OPENVINO_INT8)


def rivals(folder: Path, tokenizer: Any) -> dict[str, Rival]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _CORES
    session = onnxruntime.InferenceSession(folder / _ONNX_INT8, options)
    compiled = openvino.Core().compile_model(folder / _OPENVINO_INT8, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    requests = openvino.AsyncInferQueue(compiled)

    def on_openvino(texts: list[str], size: int) -> None:
        for batch in batches(tokenizer, texts, size):
            requests.start_async(batch)
        requests.wait_all()

    def wrapped(backend: str, **arguments: Any) -> Rival:
        model = SentenceTransformer(str(folder), backend=backend, model_kwargs=arguments)
        return lambda texts, size: model.encode(texts, batch_size=size)

    return {
        "Sentence Transformers, ONNX": wrapped("onnx", file_name="onnx/model.onnx", session_options=options),
        "Sentence Transformers, ONNX int8": wrapped("onnx", file_name=_ONNX_INT8, session_options=options),
        "ONNX Runtime int8, bare": lambda texts, size: all(
            session.run(None, batch) for batch in batches(tokenizer, texts, size)
        ),
        "Sentence Transformers, OpenVINO int8": wrapped("openvino", file_name=_OPENVINO_INT8),
        "OpenVINO int8, bare": on_openvino,
    }


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    time.sleep(0.05)  # the last runtime's threads stop spinning
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def at_best_size(rival: Rival, texts: list[str], mean_tokens: float) -> Callable[[list[str]], object]:
    """Short texts need large batches, and long ones are fastest in small ones."""
    some, sizes = texts[: int(_TRIAL_TOKENS / mean_tokens)], (16, 32, 64) if mean_tokens < 64 else (1, 4, 16)
    rival(some, sizes[1])
    size = min(sizes, key=functools.partial(seconds, rival, some))
    return lambda texts: rival(texts, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path, help="a JSON file, beside which the converted models are kept")
    path = parser.parse_args().job
    job, folder = json.loads(path.read_text()), path.parent / "converted"
    tokenizer, texts = tokenizers.Tokenizer.from_pretrained(job["model"]), job["texts"]
    tokenizer.no_padding()
    tokenizer.enable_truncation(job["length"])
    if not (folder / _OPENVINO_INT8).exists():
        convert(job["model"], folder, tokenizer, job["training_texts"])

    sys.path.insert(0, next(iter(job["portable"].values())))
    predictor = importlib.import_module("predictor").Predictor
    timed = {name: predictor(portable).predict for name, portable in job["portable"].items()}
    mean_tokens = statistics.mean(map(len, tokenizer.encode_batch_fast(texts)))
    timed |= {name: at_best_size(rival, texts, mean_tokens) for name, rival in rivals(folder, tokenizer).items()}
    rounds = [{name: len(texts) / seconds(work, texts) for name, work in timed.items()} for _ in range(job["rounds"])]
    print(json.dumps(rounds))


if __name__ == "__main__":
    main()
