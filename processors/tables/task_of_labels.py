"""Works out the kind of task, and its labels, from a table's label column. What is in doubt is a question."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from xltune.processors import limits
from xltune.processors.corpus import Kind
from xltune.processors.errors import Notices, Question, UserError, listed, shown, typed
from xltune.processors.formats.cells import Cell, word_count
from xltune.processors.labels import given_labels, label_key, label_list, label_name, unbracketed
from xltune.processors.numerals import NO_NUMBER, is_number
from xltune.processors.options import TableOptions
from xltune.processors.tables.label_cells import NoLabel

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|VALUE!|REF!|DIV/0!|NAME\?|NUM!|NULL!)", re.IGNORECASE)
_MARK = re.compile(r"[\W_]+")
_INSIDE_NAMES = frozenset(" _-.'&/")  # these join labels only if each part is a label by itself too
_STOPS = ".,;'\""
_MANY_SCORES = 20
_SCORE_NAME = re.compile("score|rating|stars|similarity|price|amount", re.IGNORECASE)
_MEASURED = re.compile(r"-|0?[.,]|.*([.,]\d{3}|e-)")  # as few codes are written: below 1, or with many decimals
_AS_SCORES, _AS_CLASSES = {"is_regression": True}, {"is_regression": False}


def infer_labels(
    cells: Iterable[Cell], where: str, name: str, options: TableOptions, notices: Notices
) -> tuple[Kind, tuple[str, ...]]:
    """The kind and the ordered labels. `where` stands for the column in messages, and `name` is its name."""
    if options.is_regression:
        return "regression", ()
    counts, several = _count_spellings(cells, options.label_separator, where, notices)
    kind: Kind = "multilabel" if several else "classification"
    if options.labels:
        return kind, given_labels(options.labels, "--labels")
    if not counts:
        raise UserError(f"{where} has no labels. Fill it in, or choose another with --label_column.")

    spellings, rows = _spellings(counts), counts.total()
    if not several and options.is_regression is None:  # that flag says that each value is one class, as it stands
        _check_not_joined(counts, where)
        if _are_scores(counts, where, name):
            return "regression", ()
        _check_for_strays(spellings, where, options)
    if len(counts) > limits.LABELS or (not several and rows >= 20 and len(spellings) > 0.8 * rows):
        problem = f"{where} has {len(spellings):,} different values in {rows:,} rows, so it hardly holds classes."
        limit = f"Choose a column of classes, within the limit of {limits.LABELS:,}."
        raise Question(problem, {"--is_regression if they are scores": _AS_SCORES}, limit)
    labels = _ordered([max(found.items(), key=lambda item: (item[1], item[0]))[0] for found in spellings.values()])
    if alike := [key for key in spellings if key != key.strip(_STOPS) and key.strip(_STOPS) in spellings]:
        notices.warn(f"{where}: {listed(alike)} differ(s) from another label only in punctuation, and stay(s) apart.")
    return kind, labels


def _count_spellings(
    cells: Iterable[Cell], separator: str | None, where: str, notices: Notices
) -> tuple[Counter[str], bool]:
    """How often each spelling occurs, and whether a row may have any number of labels."""
    counts: Counter[str] = Counter()
    several, empty = bool(separator), 0
    for cell in cells:
        parts = label_list(cell, separator)
        several, empty = several or len(parts or ()) > 1 or isinstance(cell, NoLabel), empty + (parts == ())
        for part in (str(cell),) if parts is None else parts:
            if len(part) > limits.LABEL_CHARS:
                limit = f"the limit of {limits.LABEL_CHARS:,} characters"
                raise UserError(f"{where} has the label {shown(part)}, over {limit}. Is it the right column?")
            if part in counts or not _SPREADSHEET_ERROR.fullmatch(part.strip()):
                counts[part] += 1
        if len(counts) > limits.LABELS:
            break
    several = several or (empty > 0 and len(counts) == 1)  # the one label applies, or it does not
    if empty and not several:
        notices.warn(
            f"{where} has one label a row, so its {empty:,} empty list(s) count as not labelled yet. If no label "
            "applies to those rows, set --label_separator=, for a multi-label task."
        )
    return counts, several


def _check_not_joined(counts: Mapping[str, int], where: str) -> None:
    """Several labels in a cell would otherwise pass for one more class, or for a score with a decimal comma."""
    marks = Counter(run.strip() or run for value in counts for run in _MARK.findall(unbracketed(value.strip())))
    for mark, _ in marks.most_common(20):
        if joined := _joined_values(counts, mark):
            separator = f"'{mark}'" if mark.isprintable() and "'" not in mark else typed(mark)
            answers = {
                f"--label_separator={separator} if that is several labels": {"label_separator": mark},
                **({"--is_regression if it is a score": _AS_SCORES} if all(map(is_number, joined)) else {}),
                "--nois_regression to keep it as one class": _AS_CLASSES,
            }
            raise Question(f"{where} has values such as {shown(joined[0])}.", answers)


def _joined_values(values: Iterable[str], mark: str) -> list[str]:
    """The values that the mark joins from other labels, if those are a good part of the ones that have it."""
    split = {value: [label_key(part) for part in unbracketed(value).split(mark) if part.strip()] for value in values}
    joined = {value: parts for value, parts in split.items() if len(parts) > 1}
    alone = {parts[0] for parts in split.values() if len(parts) == 1}
    if mark in _INSIDE_NAMES or all(map(is_number, joined)):
        found = [one for one, parts in joined.items() if alone >= set(parts) and (mark == "," or not is_number(one))]
        return found if len(found) >= 0.5 * len(joined) else []
    # The second level of a hierarchy, as in FOOD#PRICE, never comes first.
    firsts = {parts[0] for parts in split.values() if parts}
    found = [value for value, parts in joined.items() if firsts >= set(parts[1:]) - {parts[0]} and len(set(parts)) > 1]
    return found if len(found) >= 0.3 * len(joined) else []


def _are_scores(counts: Counter[str], where: str, name: str) -> bool:
    """Numbers with fractions that come again and again may be codes, such as the sections 1.1 and 1.2."""
    numbers = {label_key(value) for value in counts if is_number(value)}
    fractions = sorted(number for number in numbers if re.search(r"[.,]\d*[1-9]|e-", number))
    if not fractions or sum(n for value, n in counts.items() if is_number(value)) < 0.8 * counts.total():
        return False
    are_measured = _SCORE_NAME.search(name) or (1 in counts.values() and any(map(_MEASURED.match, fractions)))
    if (len(numbers) > _MANY_SCORES and are_measured) or len(numbers) >= max(5, 0.6 * counts.total()):
        return True
    problem = f"{where} has {len(numbers)} different numbers, such as {fractions[0]}, which could be scores or classes."
    raise Question(problem, {"--is_regression": _AS_SCORES, "--nois_regression": _AS_CLASSES})


def _spellings(counts: Mapping[str, int]) -> dict[str, Counter[str]]:
    """Of each label, in the order of the rows. The most frequent is its name."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for value, count in counts.items():
        spellings[label_key(value)][label_name(value)] += count
    if sum(map(is_number, spellings)) > 1 and all(is_number(key) or key in NO_NUMBER for key in spellings):
        return {key: found for key, found in spellings.items() if key not in NO_NUMBER}
    return spellings


def _check_for_strays(spellings: dict[str, Counter[str]], where: str, options: TableOptions) -> None:
    """A second header makes a class whose only row is the first, and a slipped cell makes a sentence a class.

    With --skip_bad_rows they are removed from `spellings`, so that their rows are skipped and counted.
    """
    lone = [key for key, found in spellings.items() if found.total() == 1]
    usual = [key for key in spellings if key not in lone]
    if len(usual) < 2 or len(lone) > 0.1 * sum(found.total() for found in spellings.values()):
        return
    longest = max(map(word_count, usual))
    strays = {key: "is a sentence among short ones" for key in lone if word_count(key) > max(3, 2 * longest)}
    if lone and lone == [*spellings][: len(lone)] and options.header is not False:
        strays[lone[0]] = "is only in the first row, which may be a header"
    for key, reason in strays.items():
        if not options.skip_bad_rows:
            answers = {"--skip_bad_rows to leave that row out": {"skip_bad_rows": True}}
            problem = f"{where} has the label {shown(next(iter(spellings[key])))}, which {reason}."
            raise Question(problem, {**answers, "--nois_regression to keep it as a class": _AS_CLASSES})
        del spellings[key]


def _ordered(labels: list[str]) -> tuple[str, ...]:
    if all(re.fullmatch(r"[+-]?\d+([.,]\d+)?", label) for label in labels):
        return tuple(sorted(labels, key=lambda label: (float(label.replace(",", ".")), label)))
    return tuple(sorted(labels))
