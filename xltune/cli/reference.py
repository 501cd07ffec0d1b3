"""`--help`, `--helpfull` and `flags.md`, from the flags' definitions. `make flags` writes the file."""

import textwrap
import typing

from xltune.settings.fields import Flag, Table, Tables, flags_of
from xltune.settings.parsing import GROUPS

_INTRO = """# Flags

Generated from `xltune/settings/groups.py` by `make flags`. `--flagfile=FILE` reads flags from a file, one a line, and
later flags win. A flag without a value is a switch, which `--noNAME` or `--NAME=false` turns off. `xltune.run` takes
the same names as keyword arguments.
"""
_EXAMPLES = """xltune makes a text classifier from your texts, with or without labels.

Start from a table of labelled texts:
  xltune --train_file=tickets.csv --output_dir=out --auto
Or from texts alone and the names of the classes, and then label a few:
  xltune --unlabeled_file=inbox.csv --labels=billing,login --output_dir=out
  xltune --output_dir=out --do_annotate
Read out/report.html, which says what to do next. Then use the model:
  xltune --output_dir=out --predict_file=new.csv --do_predict
"""
# With the examples they fill one screen of 24 lines of 80 characters.
_COMMON = {
    "text_column": ("NAME", "the text, if the run takes the wrong column"),
    "label_column": ("NAME", "and the label"),
    "time_budget": ("240", "seconds to train for; more gives a better model"),
    "overwrite": ("", "train again in the same folder"),
    "do_inspect": ("", "show how the table is read, without training"),
    "do_audit": ("", "list the labels that are probably wrong"),
    "target_accuracy": ("0.95", "leave the unsure rows to a person"),
    "unknown_label": ("other", "the answer for a text that fits no class"),
    "do_distill": ("", "make a smaller, faster copy of the model"),
    "do_export": ("", "write out/export/portable, which serves anywhere"),
}
_THE_REST = "--helpfull lists all flags, with those of the original XLNet and BERT scripts."
_KINDS = {bool: "true or false", int: "integer", float: "number", str: "text", Table: "path", Tables: "paths"}


def markdown() -> str:
    from xltune.modeling.families import BERT, XLNET  # these import TensorFlow, which `--help` does without

    lines = [_INTRO]
    for group in GROUPS.values():
        title, note = _topic(group)
        lines += [f"## {title}\n", *([f"{note}\n"] if note else [])]
        for flag in flags_of(group):
            name, *aliases = _names(flag)
            names = ", ".join(f"`{one}`" for one in (name + _placeholder(flag), *aliases))
            by_family = [f"{f.title} {f.defaults[flag.name]}" for f in (BERT, XLNET) if flag.name in f.defaults]
            default = _default(flag) or ", ".join(by_family)
            lines.append(f"- {names}: {flag.help}" + (f" Default: {default}." if default else ""))
        lines.append("")
    return "\n".join(lines)


def short_help() -> str:
    """The flags that most people need."""
    typed = {f"--{name}{'=' if value else ''}{value}": meaning for name, (value, meaning) in _COMMON.items()}
    return "\n".join([_EXAMPLES, *(f"  {flag:<25}{meaning}" for flag, meaning in typed.items()), "", _THE_REST])


def full_help() -> str:
    lines = [_EXAMPLES, "--flagfile=FILE reads flags from a file, one a line."]
    lines.append("flags.md lists the defaults that depend on the model's family, such as the learning rate.")
    for group in GROUPS.values():
        lines += ["", textwrap.fill(group.__doc__.replace("`", ""), 100), *map(_entry, flags_of(group))]
    return "\n".join(lines)


def _entry(flag: Flag) -> str:
    default = f" Default: {_default(flag)}." if _default(flag) else ""
    names = ", ".join(_names(flag)) + ("" if flag.kind is bool else f" <{_kind(flag)}>")
    return f"  {names}\n{textwrap.indent(textwrap.fill(flag.help + default, 94), ' ' * 6)}".replace("`", "")


def _topic(group: type) -> tuple[str, str]:
    title, _, note = str(group.__doc__).partition(".")
    return title, note.strip()


def _names(flag: Flag) -> list[str]:
    return [f"--{name}" for name in (flag.name, *flag.aliases)]


def _kind(flag: Flag) -> str:
    if flag.choices:
        return ", ".join(f"`{choice}`" for choice in flag.choices)
    return "comma list" if typing.get_origin(flag.kind) else "path" if flag.path else _KINDS[flag.kind]


def _placeholder(flag: Flag) -> str:
    if flag.kind is bool:
        return ""
    return "=" + ("|".join(flag.choices) if flag.choices else _kind(flag).replace("comma list", "a,b").upper())


def _default(flag: Flag) -> str:
    return "" if flag.default is None or flag.default is False else str(flag.default).lower().removesuffix(".0")


if __name__ == "__main__":
    print(markdown(), end="")
