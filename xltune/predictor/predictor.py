"""Classifies texts with the model in a portable folder. It needs onnxruntime, tokenizers and numpy.

from predictor import Predictor

model = Predictor("path/to/portable")
model.predict(["my card has not arrived"])
"""

import hashlib
import itertools
import json
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnxruntime
import tokenizers

FORMAT = 1  # of model.json
Texts = Iterable[str] | Iterable[tuple[str, str]]
Batch = dict[str, np.ndarray]
FILES = ("model.json", "tokenizer.json", "model.onnx")
_CHUNK_TEXTS, _CHUNK_TOKENS = 8192, 4_000_000  # the most that are tokenised, and sorted by length, together
_Kind = TypeVar("_Kind", bound="Predictor")


class Predictor:
    """Each method takes a list of texts, or of (first, second) pairs, and keeps their order.

    It can be called from several threads. A pickle holds the whole model, so it opens on a machine without the folder.
    """

    def __init__(self, folder: str | os.PathLike[str], *, threads: int | None = None) -> None:
        """`threads` limits the cores that the model uses."""
        self._folder = Path(folder).expanduser().absolute()
        self._open({name: (self._folder / name).read_bytes() for name in FILES if name != "model.onnx"}, threads)

    @classmethod
    def from_contents(cls: type[_Kind], contents: Mapping[str, bytes], threads: int | None = None) -> _Kind:
        """From the bytes of each of `FILES`, for a folder that is not on a local disk."""
        model = cls.__new__(cls)
        model._open(contents, threads)
        return model

    @property
    def labels(self) -> list[str]:
        """In the order of the columns of `predict_proba`. Empty for regression."""
        return list(self.description["labels"])

    def predict(self, texts: Texts) -> list[Any]:
        """For each text a label, a score (regression) or a list of labels (multi-label)."""
        return self.answers(self.logits(texts))

    def predict_proba(self, texts: Texts) -> np.ndarray:
        """[texts, labels]."""
        return self.probabilities(self.logits(texts))

    def logits(self, texts: Texts) -> np.ndarray:
        """[texts, labels], or [texts, 1] for regression."""
        return self._outputs(texts, "logits")

    def embed(self, texts: Texts) -> np.ndarray:
        """[texts, width]: the vector that the model's last layer reads."""
        return self._outputs(texts, "embedding")

    def results(self, logits: np.ndarray) -> list[dict[str, Any]]:
        """For each row its `prediction` and, unless that is a score, the `confidence` in it, ready for JSON."""
        if not self.labels:
            return [{"prediction": score} for score in self.answers(logits)]
        pairs = zip(self.answers(logits), self.confidences(logits).tolist(), strict=True)
        return [{"prediction": answer, "confidence": confidence} for answer, confidence in pairs]

    def answers(self, logits: np.ndarray) -> list[Any]:
        """The predictions that some logits stand for, by the run's thresholds."""
        labels, decisions = self.labels, self._decisions(logits)
        if self.description["kind"] == "multilabel":
            return [[labels[index] for index in np.flatnonzero(row)] for row in decisions]
        return [labels[index] for index in decisions.tolist()] if labels else decisions.tolist()

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        if not self.labels:
            raise self._refusal("A regression model has no probabilities. Use predict.")
        logits = logits.astype(np.float64)
        if self.description["kind"] == "multilabel":
            return np.exp(-np.logaddexp(0.0, -logits))
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def confidences(self, logits: np.ndarray) -> np.ndarray:
        """The probability that each prediction is right. Of several labels, every one must be."""
        probabilities, decisions = self.probabilities(logits), self._decisions(logits)
        if self.description["kind"] == "multilabel":
            return np.where(decisions, probabilities, 1 - probabilities).prod(1)
        return probabilities[np.arange(len(decisions)), decisions]

    def _decisions(self, logits: np.ndarray) -> np.ndarray:
        threshold = np.array(self.description["threshold"])
        if self.description["kind"] == "multilabel":
            return logits > threshold
        if len(self.labels) == 2:
            return (logits[:, 1].astype(np.float64) - logits[:, 0] > threshold).astype(np.int64)
        return logits.argmax(1) if self.labels else logits[:, 0]

    def _outputs(self, texts: Texts, name: str) -> np.ndarray:
        parts, items = [np.zeros((0, self._widths[name]), np.float32)], self._items(texts)
        size = max(1, min(_CHUNK_TEXTS, _CHUNK_TOKENS // self.description["reading"]["length"]))
        while chunk := list(itertools.islice(items, size)):
            parts.append(run_sorted(self._session, self.reader.read(chunk), name, self.description["batch_tokens"]))
        return np.concatenate(parts)

    def _items(self, texts: Texts) -> Iterator[Any]:
        if isinstance(texts, str) or hasattr(texts, "columns"):
            raise self._refusal("Pass a list of texts, such as [text] or a DataFrame's column, or a list of pairs.")
        return itertools.starmap(self._checked, enumerate(texts))

    def _checked(self, number: int, item: Any) -> Any:
        pairs = self.description["pairs"]
        if isinstance(item, str) and not pairs:
            return item
        parts = list(item) if isinstance(item, tuple | list | np.ndarray) else []
        if len(parts) == (2 if pairs else 1) and all(isinstance(part, str) for part in parts):
            return parts if pairs else parts[0]
        raise self._refusal(
            f"Item {number} is {item!r:.60}, but this model takes {'pairs of texts' if pairs else 'texts'}."
        )

    def _refusal(self, message: str) -> Exception:
        return ValueError(message)

    def _open(self, contents: Mapping[str, bytes], threads: int | None) -> None:
        self._contents, self._threads = contents, threads
        self.description: dict[str, Any] = json.loads(contents["model.json"])
        if self.description["format"] > FORMAT:
            raise self._refusal("This model is from a later xltune. Use the predictor.py that came with it.")
        self.reader = Reader(contents["tokenizer.json"].decode(), self.description["reading"])
        self._session = open_session(contents.get("model.onnx") or self._folder / "model.onnx", threads)
        self._widths = {output.name: output.shape[1] for output in self._session.get_outputs()}

    def __reduce__(self) -> tuple[Any, ...]:
        # The weights are read again, since keeping a second copy would double the memory of every Predictor.
        model = self._contents.get("model.onnx") or (self._folder / "model.onnx").read_bytes()
        if hashlib.sha256(model).hexdigest() != self.description["model_sha256"]:
            raise self._refusal("model.onnx has changed since it was exported or opened. Open it again to pickle it.")
        return type(self).from_contents, ({**self._contents, "model.onnx": model}, self._threads)


class Rows:
    """The tokens of some examples, end to end."""

    def __init__(self, input_ids: np.ndarray, segment_ids: np.ndarray, lengths: np.ndarray) -> None:
        self.input_ids, self.segment_ids, self.lengths = input_ids, segment_ids, lengths
        self._starts = np.cumsum(lengths) - lengths

    def batches(self, tokens: int) -> Iterator[tuple[np.ndarray, Batch]]:
        """Batches of about so many tokens, longest first, each with the places of its examples."""
        order = np.argsort(-self.lengths, kind="stable")
        while len(order):
            width = int(self.lengths[order[0]])
            members, order = np.split(order, [max(1, tokens // width)])
            lengths = self.lengths[members]
            places = self._starts[members, None] + np.minimum(np.arange(width), lengths[:, None] - 1)
            yield (
                members,
                {"input_ids": self.input_ids[places], "segment_ids": self.segment_ids[places], "lengths": lengths},
            )


class Reader:
    """Turns texts into tokens as the run did. Windows, if the model has them, are cut inside model.onnx."""

    def __init__(self, tokenizer_json: str, reading: Mapping[str, Any]) -> None:
        native: Any = tokenizers.Tokenizer.from_str(tokenizer_json)
        # From tokenizers 1.0 on, only a compiled tokenizer encodes.
        self._encode = native.compile().encode_batch if hasattr(native, "compile") else native.encode_batch_fast
        self._reading = reading
        self._replacements = {int(token): others for token, others in reading["replacements"].items()}
        self._room = {
            name: reading["length"] - sum(isinstance(part, int) for part, _ in reading[name])
            for name in ("single", "pair")
        }

    def read(self, items: list[Any]) -> Rows:
        """Each item is a text, or a list of two. A second text without tokens counts as absent."""
        firsts = self.token_ids([item if isinstance(item, str) else item[0] for item in items])
        if all(isinstance(item, str) for item in items):
            return self._single_texts(firsts)
        seconds = self.token_ids([item[1] for item in items])
        ids: list[int] = []
        segments, sizes, ends = [], [], []  # of the parts, and where each example ends
        for first, second in zip(firsts, seconds, strict=True):
            form = "pair" if second else "single"
            if len(first) + len(second) > self._room[form]:
                first, second = self._shortened(first, second, self._room[form])
            for part, segment in self._reading[form]:
                piece = first if part == "A" else second if part == "B" else (part,)
                ids += piece
                segments.append(segment)
                sizes.append(len(piece))
            ends.append(len(ids))
        return Rows(
            np.array(ids, np.int64),
            np.repeat(np.array(segments, np.int64), sizes),
            np.diff(np.array([0, *ends], np.int64)),
        )

    def _single_texts(self, texts: list[list[int]]) -> Rows:
        """The same without a loop over the parts, which would take a fifth of an n-gram student's time."""
        room, (parts, segments) = self._room["single"], zip(*self._reading["single"], strict=True)
        texts = [ids if len(ids) <= room else self._shortened(ids, [], room)[0] for ids in texts]
        sizes = np.ones((len(texts), len(parts)), np.int64)
        sizes[:, parts.index("A")] = [*map(len, texts)]
        ids = np.tile(np.array([-1 if part == "A" else part for part in parts], np.int64), len(texts)).repeat(
            sizes.ravel()
        )
        ids[ids < 0] = np.fromiter(itertools.chain.from_iterable(texts), np.int64)
        return Rows(ids, np.tile(np.array(segments, np.int64), len(texts)).repeat(sizes.ravel()), sizes.sum(1))

    def token_ids(self, texts: list[str]) -> list[list[int]]:
        """Without special tokens."""
        cleaned = [
            text.strip()
            if text.isascii()
            else unicodedata.normalize("NFC", text.encode(errors="replace").decode().strip())
            for text in texts
        ]
        rows = [encoding.ids for encoding in self._encode(cleaned, add_special_tokens=False)]
        if replacements := self._replacements:
            return [[new for token in row for new in replacements.get(token, (token,))] for row in rows]
        return rows

    def _shortened(self, first: list[int], second: list[int], room: int) -> tuple[list[int], list[int]]:
        """The longer text gives way."""

        def cut(ids: list[int], size: int) -> list[int]:
            head = {"tail": 0, "head_tail": (size + 3) // 4}.get(self._reading["truncation"], size)
            return ids if len(ids) <= size else ids[:head] + ids[len(ids) - (size - head) :]

        share = min(len(first), max(room - len(second), (room + 1) // 2))
        return cut(first, share), cut(second, room - share)


def open_session(model: bytes | Path, threads: int | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_sorted(session: onnxruntime.InferenceSession, rows: Rows, output: str, batch_tokens: int) -> np.ndarray:
    """One output of the model for each of the rows, in their order."""
    places, results = [], []
    for members, batch in rows.batches(batch_tokens):
        places.append(members)
        results.append(session.run([output], batch)[0])
    return np.concatenate(results)[np.argsort(np.concatenate(places))]
