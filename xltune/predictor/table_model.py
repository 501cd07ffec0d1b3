"""The parts of a model that come after its network: feature columns, and a head for each further target."""

import dataclasses
import hashlib
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .column_model import ColumnModel, Encoding, Trees, Values
from .decision import Answers, Decider, Rule
from .feature_values import Feature
from .kinds import TaskKind, kind_named
from .ngrams import Lexicon, keys_of

TABLE_MODEL = "table_model.npz"


@dataclass(frozen=True, kw_only=True, eq=False)
class Target:
    """A further column of labels. Its head reads the same vector and the same tokens as the network's own."""

    name: str
    kind: str
    labels: tuple[str, ...]
    metric: str
    kernel: np.ndarray
    bias: np.ndarray
    lexicon: Lexicon | None = None
    ngram_kernel: np.ndarray | None = None
    columns: ColumnModel | None = None
    thresholds: tuple[float, ...] = ()
    rule: Rule = dataclasses.field(default=Rule())
    # For each earlier target that nests with this one, its number and bool [its labels, these]: which go together.
    nests: tuple[tuple[int, np.ndarray], ...] = ()

    @cached_property
    def decider(self) -> Decider:
        kind = kind_named(self.kind)
        return Decider(kind=kind, labels=self.labels, threshold=kind.thresholds(self.thresholds, 0.0), rule=self.rule)

    def logits(self, vectors: np.ndarray, keys: Sequence[np.ndarray], values: Values) -> np.ndarray:
        logits = vectors @ self.kernel + self.bias
        if self.lexicon and self.ngram_kernel is not None:
            logits = logits + self.lexicon.logits(keys, self.ngram_kernel)
        return self.columns.logits(logits, values, self.decider.kind) if self.columns else logits

    def guesses(self, logits: np.ndarray, earlier: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The best that agree with the earlier targets' guesses, and the rows in which none does.

        An earlier guess of -1 stands for none.
        """
        fits = np.ones(logits.shape, bool)
        for number, together in self.nests:
            fits &= together[earlier[number]] | (earlier[number] < 0)[:, None]
        is_torn = ~fits.any(1)
        fitting = np.where(fits | is_torn[:, None], logits, logits.min(initial=0) - 1e4)
        return self.decider.kind.decide(fitting, self.decider.threshold), is_torn


@dataclass(frozen=True, kw_only=True, eq=False)
class TableModel:
    features: tuple[Feature, ...] = ()
    columns: ColumnModel | None = None  # of the first target
    further: tuple[Target, ...] = ()

    def outputs(
        self, of_network: Mapping[str, np.ndarray], token_ids: Iterable[np.ndarray], values: Values, kind: TaskKind
    ) -> dict[str, np.ndarray]:
        """The network's `logits` and `embedding`, with the columns' part, and `further`: those targets' logits."""
        found = dict(of_network)
        if self.columns:
            found["logits"] = self.columns.logits(found["logits"], values, kind)
        if self.further:
            keys = [*map(keys_of, token_ids)]
            found["further"] = np.hstack([one.logits(found["embedding"], keys, values) for one in self.further])
        return found

    def by_target(self, further: np.ndarray) -> list[np.ndarray]:
        return np.split(further, np.cumsum([len(target.bias) for target in self.further])[:-1], 1)

    def answers(self, first: Decider, outputs: Mapping[str, np.ndarray], is_blank: np.ndarray) -> Answers:
        """The familiarity is of the text, so all targets go by the first one's."""
        answers = first.answers(outputs["logits"], outputs.get("embedding"), is_blank)
        if not self.further:
            return answers
        guesses, further = [first.kind.decide(outputs["logits"], first.threshold)], {}
        for target, logits in zip(self.further, self.by_target(outputs["further"]), strict=True):
            own, is_torn = target.guesses(logits, guesses)
            guesses.append(own)
            found = target.decider.answers_for(logits, own, answers.columns.get("familiarity"), is_blank | is_torn)
            found.columns.pop("familiarity", None)
            further[target.name] = found
        return dataclasses.replace(answers, further=further)

    def with_min_confidence(self, least: float) -> "TableModel":
        def cut(target: Target) -> Target:
            applies = "min_confidence" in target.decider.kind.decision_flags
            rule = dataclasses.replace(target.rule, min_confidence=least)
            return dataclasses.replace(target, rule=rule) if applies else target

        return dataclasses.replace(self, further=tuple(map(cut, self.further)))

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(values.tobytes() for values in self._arrays().values())).hexdigest()

    def to_bytes(self) -> bytes:
        np.savez_compressed(content := io.BytesIO(), **self._arrays())  # type: ignore[arg-type]
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "TableModel":
        arrays = np.load(io.BytesIO(content))
        return _unpacked(json.loads(arrays["description"].tobytes()), arrays)

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        description = json.dumps(_packed(self, arrays))
        return arrays | {"description": np.frombuffer(description.encode(), np.uint8)}


_PARTS = {part.__name__: part for part in (TableModel, Target, ColumnModel, Encoding, Trees, Feature, Lexicon, Rule)}


def _packed(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """As JSON, in which each array stands by its name in `arrays`. A pickle could run code when it is opened."""
    if isinstance(value, np.ndarray):
        arrays[name := f"array_{len(arrays)}"] = value
        return {"array": name}
    if dataclasses.is_dataclass(value):
        fields = {item.name: _packed(getattr(value, item.name), arrays) for item in dataclasses.fields(value)}
        return {"part": type(value).__name__, "fields": fields}
    return [_packed(item, arrays) for item in value] if isinstance(value, tuple) else value


def _unpacked(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, dict) and "array" in value:
        return arrays[value["array"]]
    if isinstance(value, dict):
        return _PARTS[value["part"]](**{name: _unpacked(item, arrays) for name, item in value["fields"].items()})
    return tuple(_unpacked(item, arrays) for item in value) if isinstance(value, list) else value
