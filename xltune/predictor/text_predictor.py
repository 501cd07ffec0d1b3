"""Records in, answers out, whichever runtime computes the network."""

import abc
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .decision import Answers, Decider
from .explanation import Word, explain, explain_columns
from .feature_values import BadValue, Feature, Value
from .reading import Batch, Item, Parts, Reader, joined, tidied
from .refusals import BadArgument
from .table_model import TableModel

Texts = Iterable[Any]  # texts, (first, second) pairs, dicts with the columns of the training table, or a DataFrame

_CHUNK_TEXTS, _CHUNK_TOKENS = 8192, 4_000_000  # the most that are tokenised, and sorted by length, together


class TextPredictor(abc.ABC):
    """Each method takes a list of texts, of (first, second) pairs or of records, and keeps their order.

    A record is a dict with the text and feature columns of the training table. A DataFrame is a list of records.
    """

    title: str  # such as the name of its encoder
    megabytes: float  # of its weights
    fingerprint: str | None  # of all that decides an answer
    reader: Reader
    _decider: Decider | None  # None: an encoder without a head
    _pairs: bool | None  # None: it reads texts and pairs alike
    _text_columns: Sequence[Sequence[str]]  # those of the text, and of a pair's second text
    _batch_tokens: int
    _callers = 1  # the threads that call `_run` at one time
    table: TableModel | None = None  # its feature columns and further targets

    @abc.abstractmethod
    def _run(self, batch: Batch) -> Batch:
        """The `embedding` of each row, and its `logits` if the network has a head."""

    @property
    def labels(self) -> list[str]:
        """In the order of the columns of `predict_proba`. Empty for regression, and for a plain encoder."""
        return list(self._decider.labels) if self._decider else []

    @property
    def features(self) -> Sequence[Feature]:
        """The columns that a record needs besides its text."""
        return self.table.features if self.table else ()

    @property
    def pairs(self) -> bool:
        """Whether an item must have two texts."""
        return bool(self._pairs)

    @property
    def text_columns(self) -> list[list[str]]:
        """The columns of a record that are joined into the text, and into a pair's second text."""
        return [list(names) for names in self._text_columns]

    @property
    def deciders(self) -> dict[str, Decider]:
        """That of each further target by its name, after the first target's, whose name is empty."""
        return {"": self.decider} | {one.name: one.decider for one in (self.table.further if self.table else ())}

    @property
    def decider(self) -> Decider:
        if self._decider is None:
            raise BadArgument("This model has no trained head, so it can only `embed`. Load a run or an export.")
        return self._decider

    def predict(self, texts: Texts) -> list[Any]:
        """For each text a label, a score or a list of labels. None if it is empty, or below the model's cut-off."""
        return self.answers(texts).predictions

    def predict_records(self, texts: Texts) -> list[dict[str, Any]]:
        """For each text its `prediction`, `needs_review`, and if the model has them `confidence` and `familiarity`.

        A further target has its own, such as `hazard_prediction`.
        """
        return self.answers(texts).records()

    def predict_proba(self, texts: Texts) -> np.ndarray:
        """[texts, labels]."""
        if not self.decider.labels:
            raise BadArgument("This model predicts scores, so it has no probabilities. Use predict.")
        return self.decider.kind.probabilities(self.logits(texts))

    def logits(self, texts: Texts) -> np.ndarray:
        """[texts, labels], or [texts, 1] for regression."""
        return self._outputs(self.items(texts), "logits")["logits"]

    def embed(self, texts: Texts) -> np.ndarray:
        """[texts, width]: the vector that the model's last layer reads. A plain encoder pools as it was made to."""
        return self._outputs(self.items(texts), "embedding")["embedding"]

    def explain(self, texts: Texts) -> list[list[Word]]:
        """For each text (word, weight) pairs, the weightiest first. Of a long text, only the words that matter most.

        A weight is how far the log odds of the prediction, or the predicted score, fall when the word is deleted.
        """
        items, decider = list(self.items(texts)), self.decider
        found = list(explain(items, self.logits, decider.kind, decider.threshold))
        if not (self.table and self.table.columns):
            return found
        of_text = self._outputs(iter(items), "logits of text")["logits of text"]
        cells = explain_columns(items, of_text, self.features, self.table.columns, decider)
        joined_lists = (words + own for words, own in zip(found, cells, strict=True))
        return [sorted(words, key=lambda word: -decider.kind.importance(word.weight)) for words in joined_lists]

    def answers(self, texts: Texts) -> Answers:
        items, decider = list(self.items(texts)), self.decider
        names = ["embedding"] * bool(decider.familiarity) + ["further"] * bool(self.table and self.table.further)
        outputs = self._outputs(iter(items), "logits", "truncated", *names)
        blank = np.array([item.is_empty for item in items], bool)
        answers = (self.table or TableModel()).answers(decider, outputs, blank)
        return dataclasses.replace(answers, truncated=outputs["truncated"])

    def outputs(self, texts: Texts) -> Batch:
        """The `logits` and the `embedding`, from one pass, for `decider.answers`."""
        return self._outputs(self.items(texts), "logits", "embedding")

    def items(self, texts: Any) -> Iterator[Item]:
        """The text, or the two texts, of each item, with its values."""
        if isinstance(texts, str | Mapping):
            raise BadArgument("Pass a list of texts, such as [text] or a DataFrame's column, or a list of pairs.")
        if hasattr(texts, "columns"):
            texts = texts.astype(object).where(texts.notna(), None).to_dict("records")
        return (Item(self._parts(n, item), self._values(n, item)) for n, item in enumerate(texts))

    def _values(self, number: int, item: Any) -> Sequence[Value]:
        if not self.features or (isinstance(item, Item) and len(item.values) == len(self.features)):
            return item.values if self.features else ()
        if not isinstance(item, Mapping):
            names = [*itertools.chain(*self._text_columns), *(feature.name for feature in self.features)]
            raise BadArgument(f"Item {number} is only a text, but this model takes records with the columns {names}.")
        values = []
        for feature in self.features:
            try:
                values.append(feature.read(_cell_called(feature.name, item, number)))
            except BadValue as error:
                raise BadArgument(f"Item {number}, column {feature.name!r}: {error}") from None
        return values

    def _parts(self, number: int, item: Any) -> Parts:
        if isinstance(item, Mapping) and self._text_columns:
            cells = ([_cell(_cell_called(name, item, number)) for name in names] for names in self._text_columns)
            return [joined(map(tidied, of_text)) for of_text in cells]
        parts: list[Any] = list(item) if isinstance(item, tuple | list | np.ndarray) else [item]
        allowed = (1, 2) if self._pairs is None else (1 + self._pairs,)
        if len(parts) not in allowed or not all(isinstance(part, str) for part in parts):
            wanted = "pairs of texts" if self._pairs else "texts"
            raise BadArgument(f"Item {number} is {item!r:.60}, but this model takes {wanted}.")
        return [*map(tidied, parts)]

    def _outputs(self, items: Iterator[Item], *names: str) -> Batch:
        if "logits" in names:
            self.decider  # noqa: B018 - refuses an encoder without a head
        size, found = max(1, min(_CHUNK_TEXTS, _CHUNK_TOKENS // self.reader.length)), []
        while chunk := list(itertools.islice(items, size)):
            found.append(self._of_chunk(chunk, names))
        if not found:  # the widths are those of any other text's outputs
            empty = Item([""], [None] * len(self.features))
            return {name: values[:0] for name, values in self._of_chunk([empty], names).items()}
        return {name: np.concatenate([outputs[name] for outputs in found]) for name in names}

    def _of_chunk(self, chunk: Sequence[Item], names: Sequence[str]) -> Batch:
        reader = self.reader.skimming()
        rows = reader.read([parts[0] for parts in chunk], [parts[1] if parts[1:] else None for parts in chunk])
        found = rows.outputs(self._run, self._batch_tokens, self._callers)
        if self.table:
            token_ids, values = np.split(rows.input_ids, np.cumsum(rows.lengths)[:-1]), [one.values for one in chunk]
            found = self.table.outputs(found, token_ids, values, self.decider.kind) | {
                "logits of text": found["logits"]
            }
        found["truncated"] = rows.full_lengths > rows.lengths
        found = {name: found[name] for name in names}
        if not all(np.isfinite(values).all() for values in found.values()):
            raise BadArgument("This model gives NaN or infinite outputs. Use an earlier checkpoint, or train again.")
        return found


def _cell_called(name: str, record: Mapping[str, Any], number: int) -> Any:
    if name not in record:
        raise BadArgument(f"Item {number} has no {name!r}, which this model was trained on. Add it.")
    return record[name]


def _cell(value: Any) -> str:
    """pandas gives NaN for an empty cell."""
    return "" if value is None or (isinstance(value, float) and np.isnan(value)) else str(value)
