"""The public functions. Each imports TensorFlow only when it has work for it."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from xltune import runtime
from xltune.console import logging_to_stderr
from xltune.runs.onnx_model import open_onnx_model
from xltune.runs.plan.stored import read_stored
from xltune.runs.portable_files import is_portable, open_portable
from xltune.runs.recovery import recover, recover_folders
from xltune.settings import demo
from xltune.settings.parsing import Settings, build_settings, check_request, parse_flags, with_auto_stages
from xltune.stages.inspect import inspect

if TYPE_CHECKING:
    import pandas

    from xltune.predictor.text_predictor import TextPredictor

Path = str | os.PathLike[str]


def run(**flags: Any) -> dict[str, Any]:
    """Does what the command does with the same flags, and returns the scores.

    They are those of `eval_results.json`. Other work adds a key of its own: "predictions" (a list with each row's
    answer), "student", "pretrained", "folds", "comparison" or "inspection". The `_file` flags also take pandas
    DataFrames. A mistake of the caller's raises `UserError`.
    """
    return run_settings(checked_settings(flags))


def checked_settings(flags: Mapping[str, Any]) -> Settings:
    given = parse_flags(flags)
    settings = build_settings(demo.with_demo_flags(given) if given.get("demo") else with_auto_stages(given))
    check_request(settings)
    return settings


def run_settings(settings: Settings, start_tensorflow: Callable[[], object] = runtime.tensorflow) -> dict[str, Any]:
    results: dict[str, Any] = {}
    with logging_to_stderr():
        recover_folders(settings)
        if settings.stages.do_inspect:
            results["inspection"] = inspect(settings, read_stored(settings))
            print(json.dumps(results["inspection"], indent=2, ensure_ascii=sys.stdout.encoding != "utf-8"), flush=True)
        if settings.iterating.compare:
            from xltune.stages.compare import compare

            results["comparison"] = compare(settings, load)
        if settings.serving.serve:
            from xltune.stages.serve_run import serve

            serve(settings, load)
        if settings.needs_model:
            results |= _run_with_model(settings, start_tensorflow)
    return results


def _run_with_model(settings: Settings, start_tensorflow: Callable[[], object]) -> dict[str, Any]:
    from xltune.pipeline.onnx_call import model_that_suffices, predict_with

    if model := model_that_suffices(settings):
        return predict_with(model, settings)
    start_tensorflow()
    from xltune.pipeline.call import run_stages

    with runtime.without_graph_rewriting(uses_tpu=settings.hardware.uses_tpu):
        return run_stages(settings)


def load(folder: Path, *, revision: str | None = None) -> "TextPredictor":
    """Opens a run or an export, for `predict`, `predict_proba` and `embed`, or a plain encoder for `embed` alone.

    `folder` may also name a model on the Hugging Face hub, and `revision` its branch, tag or commit. A finished run
    of `--auto`, and an export's `portable` folder, open without TensorFlow.
    """
    recover(path := os.path.expanduser(folder))
    if is_portable(path):
        return open_portable(path)
    with logging_to_stderr():
        if not revision and (model := open_onnx_model(path)):
            return model
        runtime.tensorflow()
        from xltune.loaded import LoadedModel

        return LoadedModel.at(path, revision)


def read_results(folder: Path) -> "pandas.DataFrame":
    """The dump of a run folder or a result folder, one row an example."""
    runtime.tensorflow()
    from xltune.distillation.dump_files import as_frame

    with logging_to_stderr():
        recover(path := os.path.expanduser(folder))
        return as_frame(path)


def create_labels(
    input: Path | Sequence[Path],
    output: Path,
    preprocess_fn: Callable[[Any], Any],
    embedding_fn: Callable[[Any], Any],
    label_fn: Callable[[Any], Any],
    write_fn: Callable[[Any, Any, Any], Any] | None = None,
    batch_size: int = 64,
    parallel_calls: int = 1,
) -> list[str]:
    """Labels TFRecord shards with your own functions, a batch at a time, and returns the paths written.

    Args:
        input: TFRecord files, as globs, a comma list or a list.
        output: The folder that gets one shard for each input shard, under the same name.
        preprocess_fn: One serialized record to tensors. It runs in `tf.data`, on `parallel_calls` records at once.
        embedding_fn: A batch of those tensors, padded with zeros where their shapes differ, to embeddings.
        label_fn: The embeddings to one label a record, or to a dict of such arrays.
        write_fn: (`tf.train.Example`, its embedding, its label) to the `tf.train.Example` or bytes to write. By default
            the record gains the feature `predicted_label`, or one feature for each key of the dict.
    """
    runtime.tensorflow()
    from xltune.distillation.own_labels import label_with_functions

    patterns = os.fspath(input) if isinstance(input, str | os.PathLike) else ",".join(map(str, input))
    functions = (preprocess_fn, embedding_fn, label_fn, write_fn)
    with logging_to_stderr():
        return label_with_functions(patterns, os.fspath(output), *functions, batch_size, parallel_calls)
