"""The flags as absl reads them from a command line."""

import re
import sys
from typing import Any

from absl import flags

from xltune.cli.reference import full_help, short_help
from xltune.processors import UserError
from xltune.processors.errors import listed
from xltune.runs.run_record import own_version
from xltune.settings.groups import DataFlags
from xltune.settings.parsing import FLAGS

_HELP = {"-h", "-?", "-help", "--help", "--helpshort", "--helpfull"}
# absl's own logging flags turn up in people's job scripts, and have nothing to steer here.
_IGNORED: dict[str, Any] = {
    **dict.fromkeys(("logtostderr", "alsologtostderr"), flags.DEFINE_boolean),
    **dict.fromkeys(("verbosity", "v", "stderrthreshold"), flags.DEFINE_string),
}
_NAME_DATA = [
    "task_name",
    *(
        name
        for name, flag in FLAGS.items()
        if flag.path and name != "train_file" and (flag.group is DataFlags or name.endswith("_records"))
    ),
]


def read_flags(argv: list[str]) -> dict[str, Any]:
    """The flags that were given, as text: `xltune.run` checks them. `--help` prints and exits."""
    if _HELP & set(argv[1:]):
        print(full_help() if "--helpfull" in argv else short_help())
        sys.exit(0)
    if "--version" in argv[1:]:
        print(own_version())
        sys.exit(0)
    values = flags.FlagValues()
    for flag in FLAGS.values():
        define: Any = flags.DEFINE_boolean if flag.kind is bool else flags.DEFINE_string
        define = flags.DEFINE_multi_string if flag.name == "train_file" else define
        define(flag.name, None, flag.help, flag_values=values)
        for alias in flag.aliases:
            flags.DEFINE_alias(alias, flag.name, flag_values=values)
    for name, ignore in _IGNORED.items():
        ignore(name, None, "", flag_values=values)
    try:
        _, *extra = values(argv)
    except flags.Error as error:
        raise UserError(f"{str(error).rstrip('. ?')}. See --helpfull.") from None
    if extra:
        raise UserError(f"'{extra[0]}' is not a flag. Write flags as --name=value, and quote values with spaces or *.")
    _refuse_repeated_data(argv[1:])
    given: dict[str, Any] = {name: values[name].value for name in FLAGS if values[name].present}
    # As with any flag, the command line overrides a flagfile.
    typed = sum(bool(re.match(r"--?train_file(=|$)", word)) for word in argv[1:])
    return given | ({"train_file": [*filter(None, given["train_file"][-typed:])]} if "train_file" in given else {})


def _refuse_repeated_data(words: list[str]) -> None:
    """absl would keep the last, and the other data would be lost. A flagfile's value may still be overridden."""
    given: dict[str, list[str]] = {name: [] for name in _NAME_DATA}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if (match := re.fullmatch(r"--?(\w+)(=.*)?", word, re.DOTALL)) and match[1] in given:
            given[match[1]].append(match[2][1:] if match[2] else following)
    for name, values in given.items():
        if len(set(values) - {""}) > 1:
            remedy = "with commas between the files" if name.endswith("_records") else "with all the data in one place"
            raise UserError(f"--{name} is given more than once ({listed(values)}). Give it once, {remedy}.")
