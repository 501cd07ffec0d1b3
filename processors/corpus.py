"""What every reader produces: a task and its splits, as streams of examples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xltune.predictor.feature_values import Value
from xltune.predictor.kinds import TaskKind, kind_named
from xltune.predictor.reading import Item
from xltune.processors.errors import UserError

Kind = str  # the name of a module in `predictor.kinds`
Label = str | float | tuple[str, ...] | None

SPLIT_FLAGS = {"train": "--train_file", "dev": "--dev_file", "test": "--predict_file", "unlabeled": "--unlabeled_file"}


@dataclass(frozen=True, slots=True, kw_only=True)
class RowFacts:
    """What else a table says of an example."""

    place: tuple[int, int] = (0, 0)  # the number of its file, and its own number there
    cells: Mapping[str, str] = field(default_factory=dict)  # every column's, by name
    values: tuple[Value, ...] = ()  # of the feature columns
    further: tuple[Label, ...] = ()  # its labels for the further targets
    group: str | None = None
    time: float | None = None
    family: bytes | None = None  # is the same for rows that must stay on one side of every split. See `sides.py`.
    only_teaches: bool = False  # no score may come from it


_NO_ROW = RowFacts()


@dataclass(frozen=True, slots=True)
class Example:
    """A text or a pair of texts.

    The label is one of the task's labels, a number (regression), a tuple of labels (multi-label) or None.
    """

    id: str
    text_a: str
    text_b: str | None = None
    label: Label = None
    weight: float = 1.0
    row: RowFacts = field(default=_NO_ROW, compare=False, repr=False)


def parts_of(example: Example) -> Item:
    """Its text, or the two of a pair, as a predictor takes them."""
    return Item([example.text_a] if example.text_b is None else [example.text_a, example.text_b], example.row.values)


@dataclass(frozen=True)
class Task:
    """What is predicted. `labels` is in the order of the model's outputs, and empty for regression."""

    name: str
    kind: Kind
    labels: tuple[str, ...]
    metric: str
    pairs: bool

    @classmethod
    def of_kind(cls, name: str, kind: Kind, labels: tuple[str, ...], *, pairs: bool) -> "Task":
        """A task that is judged by its kind's headline metric."""
        return cls(name, kind, labels, kind_named(kind).headline_metric, pairs)

    @property
    def rules(self) -> TaskKind:
        """How a task of this kind is encoded, trained, decided and scored."""
        return kind_named(self.kind)


Stream = Callable[[], Iterator[Example]]


@dataclass(frozen=True)
class Cells:
    """A table's own columns, with each value as the file has it.

    `rows` gives one row for each example of a dev or test split, in the same order.
    """

    names: tuple[str, ...]
    rows: Callable[[], Iterator[Sequence[str]]]


@dataclass(frozen=True)
class Corpus:
    """A task with its splits. A split can be called many times; each pass is in file order and checks every row."""

    task: Task
    splits: Mapping[str, Stream]
    columns: Mapping[str, Any] = field(default_factory=dict)
    missing: Mapping[str, str] = field(default_factory=dict)  # why a split is absent, as a message for the user
    held_out: str | None = None  # a fingerprint of the dev split's texts, if `hold_out` took them from train
    cells: Mapping[str, Cells] = field(default_factory=dict)  # of the splits that are whole tables
    further: tuple[Task, ...] = ()  # the other targets, each named after its column
    blank: Mapping[str, Stream] = field(default_factory=dict)  # the rows of train and dev that lack the first label

    @property
    def has_scores(self) -> bool:
        """Whether a label cell holds a number, and not a name."""
        return not self.task.rules.has_labels

    @property
    def lists_labels(self) -> bool:
        """Whether a label cell may hold several names."""
        return self.task.rules.several_labels

    def split(self, name: str) -> Stream:
        """The stream of a split, or an error that says how to supply it."""
        if name in self.splits:
            return self.splits[name]
        records = f" or --{name}_records" if name in ("train", "dev") else ""
        remedy = f"Give it with {SPLIT_FLAGS.get(name, 'one of ' + ', '.join(SPLIT_FLAGS.values()))}{records}."
        raise UserError(self.missing.get(name, f"There is no {name} data for the task {self.task.name}. {remedy}"))
