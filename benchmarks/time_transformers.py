"""One timing of Transformers for `compare`. Prints examples a second."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

_MEGABATCH = 50  # batches that the Trainer sorts together


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times: dict[int, float] = {}

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.times[state.global_step] = time.perf_counter()


def train(batching: str, work: dict[str, Any]) -> float:
    """The Trainer's defaults: fused AdamW, clipping, and each batch padded to its own longest example."""
    rows, tokenizer, model = _open(work)
    labels, size, last = sorted({row["label"] for row in rows}), work["batch"], work["warmup"] + work["steps"]
    examples = [
        {**tokenizer(row["text"], truncation=True, max_length=work["length"]), "labels": labels.index(row["label"])}
        for row in rows[: 4 * _MEGABATCH * size]
    ]
    if batching.startswith("grouped"):
        # The grouped sampler's first batches are its longest, so a short run takes an even sample of its batches.
        order = get_length_grouped_indices([len(example["input_ids"]) for example in examples], size)
        span = max(_MEGABATCH, work["steps"])
        timed = [_MEGABATCH + int((step + 0.5) * span / work["steps"]) for step in range(work["steps"])]
        batches = [*range(_MEGABATCH - work["warmup"], _MEGABATCH), *timed]
        examples = [examples[row] for batch in batches for row in order[batch * size : (batch + 1) * size]]
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=size,
            max_steps=last,
            train_sampling_strategy="random" if batching == "default" else "sequential",
            bf16=batching.endswith("bf16"),
            weight_decay=work["weight_decay"],
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
        )
        transformers.Trainer(
            model, arguments, train_dataset=examples, processing_class=tokenizer, callbacks=[clock]
        ).train()
    return work["steps"] * size / (clock.times[last] - clock.times[work["warmup"]])


@torch.inference_mode()
def predict(_: str, work: dict[str, Any]) -> float:
    """Tokenising, and the model on batches sorted by length."""
    rows, tokenizer, model = _open(work)

    def seconds(count: int) -> float:
        began = time.perf_counter()
        encoded = tokenizer([row["text"] for row in rows[:count]], truncation=True, max_length=work["length"])
        order = sorted(range(count), key=lambda row: -len(encoded["input_ids"][row]))
        for start in range(0, count, work["batch"]):
            batch = {
                key: [values[row] for row in order[start : start + work["batch"]]] for key, values in encoded.items()
            }
            model(**tokenizer.pad(batch, return_tensors="pt"))
        return time.perf_counter() - began

    seconds(work["batch"])
    return work["texts"] / seconds(work["texts"])


def _open(work: dict[str, Any]) -> tuple[list[dict[str, str]], Any, Any]:
    torch.manual_seed(0)
    with Path(work["data"]).open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    tokenizer = transformers.AutoTokenizer.from_pretrained(work["model"])
    return rows, tokenizer, transformers.AutoModelForSequenceClassification.from_pretrained(work["model"])


if __name__ == "__main__":
    print({"train": train, "predict": predict}[sys.argv[1]](sys.argv[2], json.loads(sys.argv[3])))
