"""Scores text files, JSON Lines or TFRecords with the model in this folder, as an Apache Beam pipeline.

    pip install -r requirements.txt "apache-beam[tfrecord]"
    python score_with_beam.py --input='tickets/*.txt' --output=scored/tickets

A text file holds one text a line, or a pair with a tab between its texts. A TFRecord file holds tf.train.Example
records with the features `text`, for pairs `text_b`, and optionally `id`. A .jsonl file holds one record a line, with
the columns of the training table; a model with feature columns takes only those. Each becomes a line of JSON, in any
order. Further flags go to Beam. Without --runner, the pipeline runs in this process.
"""

import argparse
import importlib
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.utils.shared import Shared
from google.protobuf import descriptor_pb2, message_factory

Row = dict[str, Any]
FORMATS = ("text", "jsonl", "tfrecord")


def example_class() -> Any:
    """As much of tf.train.Example as holds texts and whole numbers, so that reading records needs no TensorFlow."""
    field = descriptor_pb2.FieldDescriptorProto
    messages = {  # each field's name, number, type, and whether it repeats
        "Texts": [("value", 1, field.TYPE_BYTES, True)],
        "Numbers": [("value", 1, field.TYPE_INT64, True)],
        "Feature": [("texts", 1, "Texts", False), ("numbers", 3, "Numbers", False)],
        "Entry": [("name", 1, field.TYPE_STRING, False), ("feature", 2, "Feature", False)],
        "Features": [("entries", 1, "Entry", True)],
        "Example": [("features", 1, "Features", False)],
    }
    file = descriptor_pb2.FileDescriptorProto(name="texts.proto", syntax="proto3")
    for title, fields in messages.items():
        message = file.message_type.add(name=title)
        for name, number, kind, repeats in fields:
            of_type = {"type": field.TYPE_MESSAGE, "type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(
                name=name, number=number, label=field.LABEL_REPEATED if repeats else field.LABEL_OPTIONAL, **of_type
            )
    return message_factory.GetMessages([file])["Example"]


class ReadRecord(beam.DoFn):
    def __init__(self, pairs: bool) -> None:
        self._needed = ("text", "text_b") if pairs else ("text",)

    def setup(self) -> None:
        self._example = example_class()

    def process(self, record: bytes) -> Iterator[Row]:
        row: Row = {}
        for entry in self._example.FromString(record).features.entries:
            if entry.name in ("id", *self._needed):
                values = [
                    *(text.decode() for text in entry.feature.texts.value),
                    *map(str, entry.feature.numbers.value),
                ]
                row |= {entry.name: values[0]} if len(values) == 1 else {}
        if missing := [name for name in self._needed if name not in row]:
            raise ValueError(
                f"A record has no feature `{missing[0]}` with one text. Records of token ids cannot be scored."
            )
        yield row


def read_line(named_line: tuple[str, str], pairs: bool) -> Iterator[Row]:
    file, line = named_line
    line = line.removeprefix("\ufeff")
    if not line.strip():
        return
    if pairs and line.count("\t") != 1:
        raise ValueError(f"{file}: this model takes pairs with one tab between the texts, but a line is {line[:60]!r}.")
    yield {"file": file, **(dict(zip(("text", "text_b"), line.split("\t"), strict=True)) if pairs else {"text": line})}


def read_json_line(named_line: tuple[str, str]) -> Iterator[Row]:
    file, line = named_line
    if not (line := line.removeprefix("\ufeff").strip()):
        return
    try:
        yield dict(json.loads(line).items())
    except (ValueError, AttributeError):
        raise ValueError(f"{file}: each line must be one JSON object, but a line is {line[:60]!r}.") from None


class Score(beam.DoFn):
    def __init__(self, folder: str, *, has_columns: bool) -> None:
        self._folder, self._has_columns, self._shared = folder, has_columns, Shared()

    def setup(self) -> None:
        self._model = self._shared.acquire(self._load)  # once for all the threads of a worker

    def _load(self) -> Any:
        """The predictor's code comes from --model too, so that workers need only the packages of requirements.txt."""
        copy = Path(tempfile.mkdtemp())
        description = json.loads(read(self._folder, "model.json"))
        for name in ("model.json", "model.onnx", *description["checksums"], *description["programs"]):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(read(self._folder, name))
        sys.path.insert(0, str(copy))
        model = importlib.import_module("predictor").Predictor(copy)
        model.predict_records([])  # imports the code of every target, while the copy is still there
        shutil.rmtree(copy)
        return model

    def process(self, rows: list[Row]) -> Iterator[str]:
        texts = ((row["text"], row["text_b"]) if "text_b" in row else row["text"] for row in rows)
        for row, record in zip(rows, self._model.predict_records(rows if self._has_columns else texts), strict=True):
            theirs = {f"{name} (input)" if name in record else name: value for name, value in row.items()}
            yield json.dumps(theirs | record, ensure_ascii=False)


def read(folder: str, name: str) -> bytes:
    with FileSystems.open(FileSystems.join(folder, name)) as file:
        return file.read()


def matches(pattern: str) -> list[str]:
    return [file.path for file in FileSystems.match([pattern])[0].metadata_list]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--input", required=True, help="a file or a glob")
    parser.add_argument("--output", required=True, help="the start of the names of the .jsonl files to write")
    parser.add_argument("--format", choices=FORMATS, help="needed unless the files end in .txt, .jsonl or .tfrecord")
    parser.add_argument("--model", help="a copy of this folder that all workers can read. Needed with --runner")
    flags, others = parser.parse_known_args()
    options = PipelineOptions(others, pickle_library="cloudpickle")
    named_runner = options.view_as(StandardOptions).runner
    if named_runner and not flags.model and not named_runner.lower().startswith(("direct", "fnapi")):
        sys.exit(f"The workers of {named_runner} cannot read this folder. Copy it to shared storage, and give --model.")
    flags.model = flags.model or str(Path(__file__).absolute().parent)
    if not (paths := matches(flags.input)):
        sys.exit(f"No file matches --input={flags.input}.")
    if taken := matches(f"{flags.output}-*-of-*.jsonl"):
        sys.exit(f"{taken[0]} exists already. Give another --output, or delete those files.")
    endings = {path.lower().removesuffix(".gz").rpartition(".")[2].replace("txt", "text") for path in paths}
    if not flags.format and (len(endings) > 1 or not endings <= set(FORMATS)):
        sys.exit(
            "The files do not all end in .txt, all in .jsonl or all in .tfrecord. Give --format=tfrecord, "
            "--format=jsonl, or --format=text if each line is one text."
        )
    form, model = flags.format or endings.pop(), json.loads(read(flags.model, "model.json"))
    if form != "jsonl" and (features := model.get("feature_columns")):
        names = [*(name for names in model["text_columns"] for name in names), *features]
        sys.exit(f"This model takes records with the columns {names}. Give .jsonl files with one such record a line.")
    pairs, has_columns = model["pairs"], form == "jsonl" and bool(model.get("text_columns"))

    runner = None if named_runner else FnApiRunner()  # Beam's own default runner downloads a program
    with beam.Pipeline(runner, options) as pipeline:
        if form == "tfrecord":
            rows = pipeline | beam.io.ReadFromTFRecord(flags.input) | beam.ParDo(ReadRecord(pairs))
        elif form == "jsonl":
            rows = pipeline | beam.io.ReadFromTextWithFilename(flags.input) | beam.FlatMap(read_json_line)
        else:
            rows = pipeline | beam.io.ReadFromTextWithFilename(flags.input) | beam.FlatMap(read_line, pairs)
        lines = rows | beam.BatchElements(64, 4096) | beam.ParDo(Score(flags.model, has_columns=has_columns))
        lines | beam.io.WriteToText(flags.output, file_name_suffix=".jsonl")


if __name__ == "__main__":
    main()
