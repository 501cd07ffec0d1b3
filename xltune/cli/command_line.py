"""The flags as absl reads them from a command line."""

import sys
from typing import Any

from absl import flags

from xltune.cli.reference import full_help, short_help
from xltune.processors import UserError
from xltune.runs.run_record import own_version
from xltune.settings.parsing import FLAGS

_HELP = {"-h", "-?", "-help", "--help", "--helpshort", "--helpfull"}
# absl's own logging flags turn up in people's job scripts, and have nothing to steer here.
_IGNORED: dict[str, Any] = {
    **dict.fromkeys(("logtostderr", "alsologtostderr"), flags.DEFINE_boolean),
    **dict.fromkeys(("verbosity", "v", "stderrthreshold"), flags.DEFINE_string),
}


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
    return {name: values[name].value for name in FLAGS if values[name].present}
