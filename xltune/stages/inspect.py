"""`--do_inspect`. TensorFlow is imported only for the tokenizer of a model or a run."""

from collections.abc import Sequence
from typing import Any

from xltune import runtime
from xltune.processors import Corpus, Example, UserError, inspect_corpus
from xltune.processors.corpus import SPLIT_FLAGS
from xltune.runs.plan.data_sources import plan_inspection
from xltune.runs.plan.model_source import uses_own_run
from xltune.runs.plan.stored import Stored
from xltune.runs.run_record import RunRecord
from xltune.runs.texts import Texts
from xltune.settings.parsing import Settings


def inspect(settings: Settings, stored: Stored) -> dict[str, Any]:
    flags, is_own_run = settings.model, uses_own_run(settings, stored)
    if not (is_own_run or flags.names_model):
        length = flags.max_seq_length or 128
        corpus = _corpus(settings, None)
        return inspect_corpus(corpus, max_seq_length=flags.text_length(length) or length) | _findings(corpus, settings)

    runtime.tensorflow()
    from xltune.data.cache import encode
    from xltune.model.legibility import sample_of, vocabulary_warnings
    from xltune.model.opening import open_origin

    origin = open_origin(settings.model_dir if is_own_run else flags.init_checkpoint, flags)
    featurizer = origin.backbone.featurizer

    def count_tokens(examples: Sequence[Example]) -> Sequence[int]:
        return encode(list(examples), featurizer)[1].tolist()

    corpus = _corpus(settings, origin.record)
    found = inspect_corpus(corpus, max_seq_length=featurizer.record_length, count_tokens=count_tokens)
    for split, examples in corpus.splits.items():
        sample = sample_of(examples, found["splits"][split]["examples"], featurizer)
        found["warnings"] += vocabulary_warnings(origin.backbone, sample, split)
    return found | _findings(corpus, settings)


def _findings(corpus: Corpus, settings: Settings) -> dict[str, Any]:
    from xltune.findings.table_findings import table_findings  # SciPy is slow to import

    return table_findings(corpus, settings.training.seed) if "train" in corpus.splits else {"leaks": []}


def _corpus(settings: Settings, run: RunRecord | None) -> Corpus:
    plan = plan_inspection(settings, run)
    corpus = Texts(plan).corpus(*SPLIT_FLAGS)
    if not corpus.splits:
        if plan.own.flags.task_name and not plan.own.flags.train_records:
            corpus.split("train")  # which fails with the reason that the task has none
        raise UserError("--do_inspect needs text. Give --train_file or another file flag, or --task_name.")
    return corpus
