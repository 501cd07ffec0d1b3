"""`--do_inspect`. TensorFlow is imported only for the tokenizer of a model or a run."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from processors import Example, UserError, files, inspect_corpus
from processors.corpus import SPLIT_FLAGS
from xltune import runtime
from xltune.plan.inputs import Inputs, remembered_inputs
from xltune.plan.recall import reading_flags
from xltune.settings.parsing import Settings

if TYPE_CHECKING:
    from xltune.model.opening import Origin


def inspect(settings: Settings) -> dict[str, Any]:
    data = dataclasses.replace(settings.data, valid_fraction=settings.data.valid_fraction or 0.0)  # only if asked for
    origin = _origin(settings)
    run = origin.record if origin and not settings.names_training_data else None
    task = origin.task if origin and run else None
    inputs = Inputs(
        data, settings.table, seed=settings.training.seed, known=task, remembered=run.columns if run else None
    )
    if run and not any(map(inputs.has, SPLIT_FLAGS)):
        inputs = remembered_inputs(reading_flags(run.flags, settings), run.columns, task)
    corpus = inputs.corpus(*SPLIT_FLAGS)
    if not corpus.splits:
        if inputs.named_task and not data.train_records:
            inputs.stream("train")
        raise UserError("--do_inspect needs text. Give --train_file or another file flag, or --task_name.")
    if not origin:
        return inspect_corpus(corpus, max_seq_length=settings.model.max_seq_length or 128)

    from data.cache import encode

    featurizer = origin.backbone.featurizer

    def count_tokens(examples: Sequence[Example]) -> Sequence[int]:
        return encode(list(examples), featurizer)[1].tolist()

    return inspect_corpus(corpus, max_seq_length=featurizer.max_seq_length, count_tokens=count_tokens)


def _origin(settings: Settings) -> "Origin | None":
    """The model that the call names, or else its folder's."""
    flags, folder = settings.model, settings.folders.model_dir or settings.folders.output_dir
    may_hold_run = folder and files.exists(files.join(folder, "run.json"))
    if not (flags.names_model or may_hold_run):
        return None
    runtime.tensorflow()
    from xltune.model.opening import open_origin
    from xltune.storage.run_folder import RunFolder

    if may_hold_run and RunFolder(settings.model_dir).record and not (settings.starts_training and flags.names_model):
        return open_origin(settings.model_dir, flags)
    return open_origin(flags.init_checkpoint, flags) if flags.names_model else None
