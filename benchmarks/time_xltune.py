"""One timing of xltune for `compare`. Prints examples a second."""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import xltune
from xltune.cli import tuning


def train(engine: str, work: dict[str, Any], scratch: Path) -> float:
    """From the wall times in the run's own event file."""
    first, last = work["warmup"], work["warmup"] + work["steps"]
    xltune.run(
        **work["flags"],
        do_train=True,
        init_checkpoint=work["model"],
        model_dir=scratch,
        engine="strategy" if engine == "bfloat16" else engine,
        use_bfloat16=engine == "bfloat16",
        train_steps=last,
        save_steps=last,
        save_summary_steps=first,
    )
    import tensorflow as tf

    events = tf.compat.v1.train.summary_iterator(str(next(scratch.glob("events.*"))))
    times = {event.step: event.wall_time for event in events}
    return work["steps"] * work["batch"] / (times[last] - times[first])


def predict(engine: str, work: dict[str, Any], scratch: Path) -> float:
    """Tokenising, and the model on batches sorted by length. `xltune.load` uses no engine."""
    with Path(work["data"]).open(encoding="utf-8") as file:
        texts = [json.loads(line)["text"] for line in itertools.islice(file, work["texts"])]
    model = xltune.load(work["run"])
    model.logits(texts[: work["batch"]])
    began = time.perf_counter()
    model.logits(texts)
    return len(texts) / (time.perf_counter() - began)


if __name__ == "__main__":
    tuning.start_tensorflow()  # as the command does
    with tempfile.TemporaryDirectory() as folder:
        print({"train": train, "predict": predict}[sys.argv[1]](sys.argv[2], json.loads(sys.argv[3]), Path(folder)))
