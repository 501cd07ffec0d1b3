"""Trains a text classifier on labelled text. `--help` shows the usual flags, and flags.md all of them."""

import sys

import xltune
from xltune.api import checked_settings, run_settings
from xltune.cli import tuning
from xltune.cli.command_line import read_flags


def main() -> None:
    try:
        run_settings(checked_settings(read_flags(sys.argv)), tuning.start_tensorflow)
    except xltune.UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "signal", 2))


if __name__ == "__main__":
    main()
