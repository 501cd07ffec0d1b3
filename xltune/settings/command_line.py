"""The flags as absl reads them from a command line."""

import sys
from typing import Any

from absl import flags

from processors import InputError
from xltune.settings.parsing import FLAGS
from xltune.settings.reference import help_text

_HELP = {"-h", "-?", "-help", "--help", "--helpfull", "--helpshort"}
# absl's own logging flags turn up in people's job scripts, and have nothing to steer here.
_IGNORED = ("logtostderr", "alsologtostderr", "verbosity", "v", "stderrthreshold")


def read_flags(argv: list[str]) -> dict[str, Any]:
    """The flags that were given, as text: `xltune.run` checks them. `--help` prints and exits."""
    if _HELP & set(argv[1:]):
        print(help_text())
        sys.exit(0)
    values = flags.FlagValues()
    for flag in FLAGS.values():
        for name in (flag.name, *flag.aliases):
            define: Any = flags.DEFINE_boolean if flag.kind is bool else flags.DEFINE_string
            define(name, None, flag.help, flag_values=values)
    arguments = [word for word in argv if word.lstrip("-").split("=")[0] not in _IGNORED or word[0] != "-"]
    try:
        _, *extra = values(arguments)
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.')}. See --help.") from None
    if extra:
        raise InputError(f"'{extra[0]}' is not a flag. Write flags as --name=value, and quote values with spaces or *.")
    return {name: values[name].value for name in values if values[name].present}
