"""`xltune-pick`: K evenly spaced records of a TFRecord file, such as an evaluation set for pretraining."""

import sys
from collections.abc import Iterator
from typing import Any

from absl import flags

from xltune import runtime
from xltune.processors import UserError

_BY_TOKEN = ("input_ids", "input_mask", "segment_ids")
_BY_MASK = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")


def pick(patterns: str, output: str, count: int, max_seq_length: int | None, max_predictions: int | None) -> None:
    """Streams through the input twice: to count, and to copy. Records are unchanged unless a length is given."""
    runtime.tensorflow()
    from xltune.data import records
    from xltune.processors import files
    from xltune.runs.ownership import check_holds_records

    paths = files.expand(patterns, "--input_tfrecord")
    if len(files.distinct([*paths, output])) == len(files.distinct(paths)):
        raise UserError(f"--output_tfrecord={output} is also an input, and would be lost. Choose another name.")
    check_holds_records(output)
    total = sum(len(chunk) for path in paths for chunk in records.serialized_chunks(path))
    if count > total:
        raise UserError(f"--num_examples_to_pick={count} is more than the {total} records of {patterns}. Pick fewer.")
    wanted = records.evenly_spaced(count, total)
    widths = {"max_seq_length": (_BY_TOKEN, max_seq_length), "max_predictions_per_seq": (_BY_MASK, max_predictions)}

    def picked() -> Iterator[bytes]:
        everything = ((path, record) for path in paths for chunk in records.serialized_chunks(path) for record in chunk)
        for number, (path, record) in enumerate(everything):
            if number in wanted and (max_seq_length or max_predictions):
                example = records.parse(record, path)
                changed = [
                    _fit(example, names, width, flag, number) for flag, (names, width) in widths.items() if width
                ]
                yield example.SerializeToString() if any(changed) else record
            elif number in wanted:
                yield record

    print(f"Picked {records.write_records(output, picked()):,} of {total:,} records into {output}", file=sys.stderr)


def _fit(example: Any, names: tuple[str, ...], width: int, flag: str, number: int) -> bool:
    """Pads features with zeros, or drops zeros from their ends. True if that changed anything."""
    features = [example.features.feature[name] for name in names if name in example.features.feature]
    lists = [getattr(feature, feature.WhichOneof("kind") or "int64_list").value for feature in features]
    mask = example.features.feature.get("input_mask")
    if "input_mask" in names and mask and len(mask.float_list.value) not in (0, width):
        raise UserError(f"Record {number + 1} is XLNet's, whose length --{flag} cannot change. Leave the flag out.")
    if any(any(values[width:]) for values in lists):
        raise UserError(
            f"Record {number + 1} holds more than --{flag}={width} allows. Raise that flag, or leave it out."
        )
    changed = any(len(values) != width for values in lists)
    for values in lists:
        values[:] = [*values, *[0] * width][:width]
    return changed


def main() -> None:
    values = flags.FlagValues()
    options: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("input_tfrecord", None, "Files to read: globs or a comma list.", required=True, **options)
    flags.DEFINE_string("output_tfrecord", None, "The file to write.", required=True, **options)
    flags.DEFINE_integer("num_examples_to_pick", 10000, "How many records to pick.", lower_bound=1, **options)
    flags.DEFINE_integer("max_seq_length", None, "Pad BERT's token features to this.", lower_bound=1, **options)
    flags.DEFINE_integer(
        "max_predictions_per_seq", None, "Pad its masked-LM features to this.", lower_bound=1, **options
    )
    if {"-h", "--help", "--helpfull"} & set(sys.argv):
        print(__doc__, values.get_help(include_special_flags=False).partition(":\n")[2], sep="\n\n")
        return
    try:
        _, *extra = values(sys.argv)
        if extra:
            raise UserError(f"'{extra[0]}' is not a flag. Quote a value that has spaces or *.")
        lengths = values.max_seq_length, values.max_predictions_per_seq
        pick(values.input_tfrecord, values.output_tfrecord, values.num_examples_to_pick, *lengths)
    except (flags.Error, UserError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
