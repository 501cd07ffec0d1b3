"""`--do_inspect`. TensorFlow is imported only if a model is named, for its tokenizer."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from processors import Example, InputError, inspect_corpus
from processors.corpus import SPLIT_FLAGS
from xltune import runtime
from xltune.inputs import Inputs
from xltune.settings.parsing import Settings


def inspect(settings: Settings) -> dict[str, Any]:
    data = dataclasses.replace(settings.data, valid_fraction=settings.data.valid_fraction or 0.0)  # only if asked for
    inputs = Inputs(data, settings.table, seed=settings.training.seed)
    corpus = inputs.corpus(*SPLIT_FLAGS)
    if not corpus.splits:
        if inputs.named_task and not data.train_records:
            inputs.stream("train")
        raise InputError("--do_inspect needs text. Give --train_file or another file flag, or --task_name.")
    flags = settings.model
    if not flags.names_model:
        return inspect_corpus(corpus, max_seq_length=flags.max_seq_length or 128)

    runtime.tensorflow()
    from data.cache import encode
    from xltune.origins import open_origin

    featurizer = open_origin(flags.init_checkpoint, flags).backbone.featurizer

    def count_tokens(examples: Sequence[Example]) -> Sequence[int]:
        return encode(list(examples), featurizer)[1].tolist()

    return inspect_corpus(corpus, max_seq_length=featurizer.max_seq_length, count_tokens=count_tokens)
