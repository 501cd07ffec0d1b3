"""A comparison as it is printed, and the rows of `changed_rows.csv`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xltune.comparing.targets import Compared
from xltune.processors import Example
from xltune.processors.corpus import parts_of
from xltune.settings.metric_names import metric_title

_CELL = 44  # characters


def models_table(flags: Mapping[str, list[Any]], results: Mapping[str, Mapping[str, Any]]) -> str:
    """`results` is by folder."""
    forms = {name: ".4f" for result in results.values() for name in result if name.startswith("eval_")}
    forms |= {"needs_review": ".1%", "megabytes": ",.1f", "texts_per_second": ",.0f"}
    rows = [["", *map(_cell, results)], *([f"--{name}", *map(_cell, row)] for name, row in flags.items())]
    for name, form in forms.items():
        if any(name in result for result in results.values()):
            cells = (_cell(one.get(name), form) for one in results.values())
            rows.append([name.removeprefix("eval_").replace("_", " "), *cells])
    return _aligned(rows)


def classes_table(folders: Sequence[str], classes: Mapping[str, Mapping[str, Any]]) -> str:
    rows = [["right, by class", "rows", *map(_cell, folders), "lost", "gained"]]
    for label, one in classes.items():
        shares = (f"{share:.1%}" for share in one["recall"])
        rows.append([_cell(label), f"{one['rows']:,}", *shares, f"{one['lost']:,}", f"{one['gained']:,}"])
    return _aligned(rows)


def differences(metric: str, results: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    first, *others = results
    for folder in others:
        difference, (low, high) = results[folder]["difference"], results[folder]["interval"]
        start = f"{folder} minus {first}: {metric_title(metric)}"
        verdict = "That could be chance" if low <= 0 <= high else "That is more than chance in the choice of rows"
        if math.isfinite(difference + low + high):
            yield f"{start} {difference:+.4f}, with a 95% interval of {low:+.4f} to {high:+.4f}. {verdict}."
        else:
            yield f"{start} is undefined on these rows."


def changed_rows(
    folders: Sequence[str], rows: Sequence[Example], targets: Mapping[str, Compared], *, pairs: bool
) -> Iterator[list[Any]]:
    """The header, and then for each target its rows, those that got worse first. An answer may be a list of labels."""
    named = ["target"] * (len(targets) > 1)
    yield ["id", *("text", "text_b")[: 1 + pairs], *named, "label", *folders, "change"]
    for target, compared in targets.items():
        kind, names = compared.task.rules, compared.task.labels
        columns = [compared.outcomes[0].targets, *(one.decisions for one in compared.outcomes)]
        columns_as_answers = [kind.answers(column, names) for column in columns]
        for number, change in compared.changes():
            row = rows[compared.places[number]]
            texts, answers = [*parts_of(row), ""][: 1 + pairs], (column[number] for column in columns_as_answers)
            yield [row.id, *texts, *[target] * len(named), *answers, change]


def _cell(value: Any, form: str = "") -> str:
    text = "-" if value is None else ",".join(map(str, value)) if isinstance(value, list) else format(value, form)
    text = text if text.isprintable() else repr(text)
    return text if len(text) <= _CELL else "..." + text[3 - _CELL :]


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
