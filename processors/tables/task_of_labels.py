"""Works out the kind of task, and its labels, from a table's label column."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from xltune.processors import limits
from xltune.processors.corpus import Kind
from xltune.processors.errors import Notices, UserError, listed, shown, typed
from xltune.processors.formats.cells import Cell
from xltune.processors.labels import given_labels, label_key, label_list, label_name, unbracketed
from xltune.processors.numerals import NO_NUMBER, is_number
from xltune.processors.options import TableOptions
from xltune.processors.tables.label_cells import vector_error

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|VALUE!|REF!|DIV/0!|NAME\?|NUM!|NULL!)", re.IGNORECASE)
_SHARE = re.compile(r"0(\.\d*)?|1\.?|true|false")  # an entry of a vector
_MARK = re.compile(r"[\W_]+")
_INSIDE_NAMES = frozenset(" _-.'&/")  # these join labels only if each part is a label by itself too
_MANY_SCORES = 20


def infer_labels(
    cells: Iterable[Cell], where: str, options: TableOptions, notices: Notices
) -> tuple[Kind, tuple[str, ...]]:
    """The kind and the ordered labels. `where` names the column in messages."""
    if options.is_regression:
        return "regression", ()
    counts, rows, several = _count_spellings(cells, options.label_separator, where, notices)
    one_label = not several and not options.label_separator
    kind: Kind = "classification" if one_label else "multilabel"
    if options.labels:
        return kind, given_labels(options.labels, "--labels")
    if not counts:
        raise UserError(f"{where} has no labels. Fill it in, or choose another with --label_column.")

    if one_label:
        _check_not_joined(counts, where, options, notices)
        if options.is_regression is None and _are_scores(counts, rows, where):
            return "regression", ()
    if len(counts) > limits.LABELS:
        raise UserError(
            f"{where} has more different labels than the limit of {limits.LABELS:,}. Check --label_column, "
            "or set --is_regression for scores."
        )
    labels = _ordered(_merge_spellings(counts))
    if one_label and rows >= 20 and len(labels) > 0.8 * rows:
        raise UserError(
            f"{where} has {len(labels):,} different values in {rows:,} rows, so it hardly holds classes. Check "
            "--label_column, set --is_regression for scores, or list the classes with --labels."
        )
    keys = {label_key(label) for label in labels}
    if alike := [
        label for label in labels if (bare := label_key(label.strip(".,;'\""))) != label_key(label) and bare in keys
    ]:
        notices.warn(f"{where}: {listed(alike)} differ(s) from another label only in punctuation, and stay(s) apart.")
    return kind, labels


def _count_spellings(
    cells: Iterable[Cell], separator: str | None, where: str, notices: Notices
) -> tuple[Counter[str], int, bool]:
    """How often each spelling occurs, the number of rows, and whether the rows list any number of labels."""
    counts: Counter[str] = Counter()
    sizes: Counter[int] = Counter()  # of the cells that are lists
    rows = vectors = 0
    for cell in cells:
        rows += 1
        parts = label_list(cell, separator)
        if parts is None:
            parts = (str(cell),) if cell else ()
        else:
            sizes[len(parts)] += 1
            if len(parts) > 1 and all(_SHARE.fullmatch(label_key(part)) for part in parts):
                vectors += 1  # [0, 1] can also be the labels 0 and 1, but not in every row
                if len(parts) > 2 and len(set(parts)) < len(parts):
                    raise vector_error(where, cell)
        for part in parts:
            if len(part) > limits.LABEL_CHARS:
                raise UserError(
                    f"{where} has the label {shown(part)}, over the limit of {limits.LABEL_CHARS:,} characters. "
                    "Check --label_column."
                )
            if part in counts or (part.strip() and not _SPREADSHEET_ERROR.fullmatch(part.strip())):
                counts[part] += 1
        if len(counts) > limits.LABELS:
            break
    if vectors == rows > 0:
        raise vector_error(where, cell)
    several = max(sizes, default=0) > 1
    if sizes[0] and sizes.total() == rows and not (several or separator):
        notices.warn(
            f"{where} has {sizes[0]:,} row(s) without a label, so the task is multi-label, though no row has two "
            "labels. If those rows are only not labelled yet, remove them."
        )
        several = True
    return counts, rows, several


def _check_not_joined(counts: Mapping[str, int], where: str, options: TableOptions, notices: Notices) -> None:
    """Several labels in a cell would otherwise pass for one more class, or for a score with a decimal comma."""
    marks = Counter(run.strip() or run for value in counts for run in _MARK.findall(unbracketed(value.strip())))
    for mark, _ in marks.most_common(20):
        if joined := _joined_values(counts, mark):
            scores = ", --is_regression if it is a score" if all(map(is_number, joined)) else ""
            separator = f"'{mark}'" if mark.isprintable() and "'" not in mark else typed(mark)
            message = (
                f"{where} has values such as {shown(joined[0])}. Set --label_separator={separator} if that is "
                f"several labels{scores}, or --nois_regression to keep it as one class."
            )
            if options.is_regression is None:
                raise UserError(message)
            notices.warn(message)


def _joined_values(values: Iterable[str], mark: str) -> list[str]:
    """The values that the mark joins from other labels, if those are a good part of the ones that have it."""
    split = {
        value: parts
        for value in values
        if (parts := [label_key(part) for part in unbracketed(value).split(mark) if part.strip()])
    }
    joined = {value: parts for value, parts in split.items() if len(parts) > 1}
    alone = {parts[0] for parts in split.values() if len(parts) == 1}
    if mark in _INSIDE_NAMES or all(map(is_number, joined)):
        found = [
            value for value, parts in joined.items() if alone >= set(parts) and (mark == "," or not is_number(value))
        ]
        return found if len(found) >= 0.5 * len(joined) else []
    # The second level of a hierarchy, as in FOOD#PRICE, never comes first.
    firsts = {parts[0] for parts in split.values()}
    found = [value for value, parts in joined.items() if firsts >= set(parts[1:]) - {parts[0]} and len(set(parts)) > 1]
    return found if len(found) >= 0.3 * len(joined) else []


def _are_scores(counts: Mapping[str, int], rows: int, where: str) -> bool:
    numbers = {label_key(value) for value in counts if is_number(value)}
    fractions = sorted(number for number in numbers if re.search(r"[.,]\d*[1-9]|e-", number))
    if not fractions or sum(n for value, n in counts.items() if is_number(value)) < 0.8 * sum(counts.values()):
        return False
    if len(numbers) > _MANY_SCORES or len(numbers) >= max(5, 0.6 * rows):
        return True
    raise UserError(
        f"{where} has {len(numbers)} different numbers, such as {shown(fractions[0])}, which could be scores or "
        "classes. Set --is_regression or --nois_regression."
    )


def _merge_spellings(counts: Mapping[str, int]) -> list[str]:
    """One name for each label: its most frequent spelling."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for value, count in counts.items():
        spellings[label_key(value)][label_name(value)] += count
    numbers = sum(map(is_number, spellings))
    if numbers > 1 and all(is_number(key) or key in NO_NUMBER for key in spellings):
        spellings = {key: found for key, found in spellings.items() if key not in NO_NUMBER}
    return [max(found.items(), key=lambda item: (item[1], item[0]))[0] for found in spellings.values()]


def _ordered(labels: list[str]) -> tuple[str, ...]:
    if all(re.fullmatch(r"[+-]?\d+([.,]\d+)?", label) for label in labels):
        return tuple(sorted(labels, key=lambda label: (float(label.replace(",", ".")), label)))
    return tuple(sorted(labels))
