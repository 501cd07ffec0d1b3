"""Fine-tunes XLNet or BERT on labelled text. `--help` and flags.md list the flags."""

import sys

import xltune
from xltune.cli.command_line import read_flags


def main() -> None:
    try:
        xltune.run(**read_flags(sys.argv))
    except xltune.UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "signal", 2))


if __name__ == "__main__":
    main()
