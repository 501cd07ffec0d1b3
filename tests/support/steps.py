"""A tiny job for every kind of network. As a program, it compiles their steps for a TPU: run that with no network."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support.relatives import config_of
from tests.support.tiny import BERT, HEAD, VOCABULARY, XLNET, random_batch
from xltune.data.batching import Padding, TrainingBatches
from xltune.data.store import Store
from xltune.modeling.checkpoints.config_files import build_config, read_config_file
from xltune.modeling.families import FAMILIES
from xltune.modeling.objectives.classifier import Classifier
from xltune.modeling.objectives.masked_lm import MaskedLM
from xltune.modeling.students import STUDENTS, student_config
from xltune.training.model_fn import Compute
from xltune.training.optimizer import Optimizer, Schedule
from xltune.training.state import Job

NETWORKS = [*FAMILIES, *STUDENTS, "masked LM"]
LENGTHS = [9, 4, 7, 5, 12, 3, 12, 6]


def model_of(name):
    if name == "masked LM":
        return MaskedLM(BERT)
    if name in STUDENTS:
        sizes = {"count": 7} if name == "ngram" else {"embedding_size": 6}
        return Classifier(student_config(architecture=name, vocab_size=VOCABULARY, hidden_size=5, **sizes), HEAD)
    if name == "xlnet":
        return Classifier(XLNET, HEAD)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.json")).write_text(json.dumps(config_of(name)))
        return Classifier(build_config(read_config_file(str(path)), beside=None, huggingface_weights=True), HEAD)


def job_of(name, accumulation=1):
    rows = random_batch(LENGTHS, family=name)
    if name == "masked LM":
        rows |= {
            "masked_lm_positions": np.int32([[1, 2]] * len(LENGTHS)),
            "masked_lm_ids": rows["input_ids"][:, :2],
            "masked_lm_weights": np.float32([[1, 1], [1, 0]] * (len(LENGTHS) // 2)),
            "next_sentence_labels": rows["label_ids"] % 2,
        }
    batches = TrainingBatches(Store([rows]), size=len(LENGTHS), seed=0, padding=Padding((16,)))
    optimizer = Optimizer(schedule=Schedule(peak=1e-2, steps=4), weight_decay=0.01, epsilon=1e-3)
    return Job(model=model_of(name), optimizer=optimizer, batches=batches, seed=0, accumulation=accumulation)


def _compile(tpu_name, *names):
    from xltune.training.engines.tpu_memory import prediction_need, training_need
    from xltune.training.engines.tpu_slices import SLICES

    tpu, compute, sizes = SLICES[tpu_name], Compute(padded=True, bfloat16=True), {}
    for name in names:
        job = job_of(name)
        needs = training_need(job, compute, tpu), prediction_need(job.model, job.batches.longest(), compute, tpu)
        sizes[name] = [need.size for need in needs if need.fits]
    print(json.dumps(sizes))


if __name__ == "__main__":
    _compile(*sys.argv[1:])
