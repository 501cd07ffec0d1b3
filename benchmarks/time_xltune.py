"""One timing of xltune for `compare`, through the public API. Prints examples a second."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import xltune


def train(engine: str, work: dict[str, Any], scratch: Path) -> float:
    """From the wall times in the run's own event file."""
    first, last = work["warmup"], work["warmup"] + work["steps"]
    xltune.run(
        **work["flags"],
        do_train=True,
        init_checkpoint=work["model"],
        model_dir=scratch,
        engine=engine,
        train_steps=last,
        save_steps=last,
        save_summary_steps=first,
    )
    import tensorflow as tf

    events = tf.compat.v1.train.summary_iterator(str(next(scratch.glob("events.*"))))
    times = {event.step: event.wall_time for event in events}
    return work["steps"] * work["batch"] / (times[last] - times[first])


def predict(engine: str, work: dict[str, Any], scratch: Path) -> float:
    """A call on the texts, less a call on one batch: that leaves reading, tokenising, the model and writing."""
    lines = Path(work["data"]).read_text(encoding="utf-8").splitlines(keepends=True)

    def seconds(count: int) -> float:
        path = scratch / "texts.jsonl"
        path.write_text("".join(lines[:count]), encoding="utf-8")
        began = time.perf_counter()
        xltune.run(
            do_predict=True,
            output_dir=scratch,
            model_dir=work["run"],
            predict_file=path,
            engine=engine,
            predict_batch_size=work["batch"],
            overwrite_data=True,
        )
        return time.perf_counter() - began

    seconds(work["batch"])
    return work["texts"] / (seconds(work["batch"] + work["texts"]) - seconds(work["batch"]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print({"train": train, "predict": predict}[sys.argv[1]](sys.argv[2], json.loads(sys.argv[3]), Path(folder)))
