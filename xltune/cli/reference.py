"""`--help` and `flags.md`, from the flags' definitions. `make flags` writes the file."""

import textwrap
import typing

from xltune.settings.fields import Flag, Table, flags_of
from xltune.settings.parsing import GROUPS

_INTRO = """# Flags

Generated from `xltune/settings/groups.py` by `make flags`. `--flagfile=FILE` reads flags from a file, one a line, and
later flags win. Switch a true-or-false flag off with `--noNAME` or `--NAME=false`. `xltune.run` takes the same names
as keyword arguments.
"""
_KINDS = {bool: "true or false", int: "integer", float: "number", str: "text", Table: "path"}


def markdown() -> str:
    from modeling.families import BERT, XLNET  # these import TensorFlow, which `--help` does without

    lines = [_INTRO]
    for group in GROUPS.values():
        title, note = _topic(group)
        lines += [f"## {title}\n", *([f"{note}\n"] if note else []), "| Flag | Value | Default | Meaning |"]
        lines.append("|---|---|---|---|")
        for flag in flags_of(group):
            names = ", ".join(f"`{name}`" for name in _names(flag))
            by_family = [f"{f.title} {f.defaults[flag.name]}" for f in (BERT, XLNET) if flag.name in f.defaults]
            default = _default(flag) or ", ".join(by_family)
            lines.append(f"| {names} | {_kind(flag)} | {default} | {flag.help} |")
        lines.append("")
    return "\n".join(lines)


def help_text() -> str:
    lines = [
        "Usage: xltune --train_file=FILE --output_dir=DIR [flags], or xltune --demo",
        "--flagfile=FILE reads flags.",
    ]
    lines.append("flags.md lists the defaults that depend on the model's family, such as the learning rate.")
    for group in GROUPS.values():
        lines += ["", textwrap.fill(group.__doc__, 100)]
        for flag in flags_of(group):
            default = f" Default: {_default(flag)}." if _default(flag) and flag.default is not False else ""
            lines.append("  " + ", ".join(_names(flag)) + ("" if flag.kind is bool else f" <{_kind(flag)}>"))
            lines.append(textwrap.indent(textwrap.fill(flag.help + default, 94), " " * 6))
    return "\n".join(lines).replace("`", "")


def _topic(group: type) -> tuple[str, str]:
    title, _, note = str(group.__doc__).partition(".")
    return title, note.strip()


def _names(flag: Flag) -> list[str]:
    return [f"--{name}" for name in (flag.name, *flag.aliases)]


def _kind(flag: Flag) -> str:
    if flag.choices:
        return ", ".join(f"`{choice}`" for choice in flag.choices)
    return "comma list" if typing.get_origin(flag.kind) else "path" if flag.path else _KINDS[flag.kind]


def _default(flag: Flag) -> str:
    return "" if flag.default is None else str(flag.default).lower()


if __name__ == "__main__":
    print(markdown(), end="")
