"""From a column's cells, each with its count: whether it holds numbers, dates or categories, and how it writes them."""

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from xltune.predictor import dates
from xltune.predictor.feature_values import TRUTHS, BadValue, Feature, is_gap, plain, undressed
from xltune.predictor.written_numbers import decimal_mark, doubtful_mark
from xltune.processors.errors import shown

_FEW_CODES = 10  # so few different values are categories, even if they are 1, 2, 3 and "4+"
_TELLING_THOUSANDS = 10
_VERSION = re.compile(r"v?\d{1,3}(\.\d{1,3})+")
_NAME_OF_DATE = re.compile(r"dat(e|um)|\bday|timestamp|created|opened|closed|updated|[_ ](at|on)$", re.IGNORECASE)


def kind_of(name: str, cells: Mapping[str, int], *, is_time: bool = False) -> Any:
    """Raises BadValue for a column of mixed kinds."""
    by_kind: dict[str, Counter[str]] = {kind: Counter() for kind in ("number", "date", "category")}
    for cell, count in cells.items():
        if not is_gap(text := plain(cell)):
            by_kind["date" if dates.readings(text) else "number" if undressed(text) else "category"][cell] += count
    if not is_time and _are_versions(name, by_kind):
        return "category"
    are_serials = all(dates.of_serial(plain(cell)) for cell in by_kind["number"])
    if are_serials and (by_kind["date"] or _NAME_OF_DATE.search(name)):
        by_kind["date"], by_kind["number"] = by_kind["date"] + by_kind["number"], Counter()
    if all(plain(cell) in TRUTHS for cell in by_kind["category"]) and _are_truths(by_kind):
        by_kind["number"] += by_kind.pop("category")
    usual, other, *_ = sorted(by_kind, key=lambda kind: -by_kind[kind].total())
    if not by_kind[usual]:
        raise BadValue("is empty. Fill it in, or leave it out.")
    if is_time and usual == "category":
        raise BadValue(f"holds {shown(next(iter(by_kind[usual])))}, which is no date. Write dates like 2024-03-31.")
    if usual == "category" or not by_kind[other]:
        return usual
    is_coded = len(by_kind[usual]) + len(by_kind[other]) <= _FEW_CODES and min(by_kind[other].values()) > 2
    if usual == "number" and is_coded and not is_time:
        return "category"
    (first, _), (second, _) = by_kind[usual].most_common(1)[0], by_kind[other].most_common(1)[0]
    raise BadValue(
        f"holds {usual}s such as {shown(first)}, but also {shown(second)}, which is not one. Correct the "
        f"{by_kind[other].total():,} such cell(s), or leave them empty."
    )


def _are_versions(name: str, by_kind: Mapping[str, Counter[str]]) -> bool:
    """4.10.12 could be a date and 4.1 a number, but not beside several such as 4.1.2."""
    cells = [*by_kind["date"], *by_kind["category"]]
    is_shown = len(by_kind["category"]) > 2 or "version" in name.lower()
    return bool(cells) and is_shown and all(_VERSION.fullmatch(plain(cell)) for cell in cells)


def _are_truths(by_kind: Mapping[str, Counter[str]]) -> bool:
    """A lone "F" or "N" is more likely a category's letter, as among "M" and "F". So are "X" and "Y" together."""
    words, numbers = ({*map(plain, by_kind[kind])} for kind in ("category", "number"))
    letters = [TRUTHS[word] for word in words if len(word) == 1]
    are_names = (len(words) == 1 and words <= {"f", "n"}) or len(set(letters)) < len(letters)
    return bool(words) and numbers <= {"0", "1"} and not are_names


def as_written_in(cells: Mapping[str, int], feature: Feature) -> Feature:
    """With the decimal mark, or the order of day and month, that these cells show. Otherwise it keeps its own."""
    texts = [*map(plain, cells)]
    if feature.kind == "date":
        orders = Counter(next(iter(found)) for found in map(dates.readings, texts) if len(found) == 1)
        return dataclasses.replace(feature, is_day_first=orders.most_common(1)[0][0]) if orders else feature
    if feature.kind == "category":
        return feature
    digits = [found[0] for found in map(undressed, texts) if found]
    return dataclasses.replace(
        feature, decimal_mark=decimal_mark(digits) or _by_thousands(digits) or feature.decimal_mark
    )


def _by_thousands(digits: list[str]) -> str | None:
    """Beside whole numbers, 1.200 is a thousand: a decimal would have lost its zeros, or the others would have some."""
    marked = [value for value in digits if doubtful_mark(value)]
    marks = {*map(doubtful_mark, marked)}
    is_telling = len(marked) >= _TELLING_THOUSANDS or any(value.endswith("0") for value in marked)
    if len(marks) == 1 and is_telling and any(value.isdecimal() and len(value) < 4 for value in digits):
        return "," if marks == {"."} else "."
    return None
