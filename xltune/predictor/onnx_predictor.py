"""The predictor of a portable folder, on ONNX Runtime."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .decision import Decider, Rule
from .familiarity import FAMILIARITY, Familiarity
from .kinds import kind_named
from .reading import Batch, Reader
from .refusals import BadArgument
from .table_model import TABLE_MODEL, TableModel
from .text_predictor import TextPredictor

FORMAT = 3  # of model.json
DESCRIPTION, TOKENIZER, MODEL = "model.json", "tokenizer.json", "model.onnx"
_CPU_LIMITS = Path("/sys/fs/cgroup")


class Predictor(TextPredictor):
    """It can be called from several threads. A pickle holds the whole model, so it opens without the folder."""

    def __init__(self, folder: str | os.PathLike[str], *, threads: int | None = None) -> None:
        """`threads` limits the cores that the model uses. The default is those that this process may use."""
        path = Path(folder).expanduser().absolute()
        self._open(lambda name: (path / name).read_bytes(), threads, path / MODEL)

    @classmethod
    def from_contents(cls, contents: Mapping[str, bytes], threads: int | None = None) -> "Predictor":
        """From the bytes of each file, for a folder that is not on a local disk."""
        model = cls.__new__(cls)
        model._open(contents.__getitem__, threads)
        return model

    def _open(self, read: Callable[[str], bytes], threads: int | None, weights: Path | None = None) -> None:
        self._read, self._threads = read, threads
        self.description: dict[str, Any] = json.loads(read(DESCRIPTION))
        described, reading = self.description, self.description["reading"]
        if described["format"] > FORMAT:
            raise BadArgument("This model is from a later xltune. Use the programs that came with it.")
        contents = self._checked_contents()
        self.title, self.megabytes = described["model"], described["megabytes"]
        self.fingerprint, self._pairs = described["fingerprint"], described["pairs"]
        self._text_columns, self._batch_tokens = described.get("text_columns", ()), described["batch_tokens"]
        self.reader = Reader(
            encode=_encoder(contents[TOKENIZER].decode(), reading["replacements"]),
            **{name: reading[name] for name in ("single", "pair", "length", "truncation")},
        )
        self._decider = Decider(
            kind=kind_named(described["kind"]),
            labels=tuple(described["labels"]),
            threshold=np.array(described["threshold"]),
            rule=Rule(**described.get("rule", {})),
            familiarity=Familiarity.from_bytes(contents[FAMILIARITY]) if FAMILIARITY in contents else None,
        )
        self.table = TableModel.from_bytes(contents[TABLE_MODEL]) if TABLE_MODEL in contents else None
        if weights:  # ONNX Runtime would keep the bytes that it is given, beside its own copy
            del contents[MODEL]
        self._session, self._callers = open_for_callers(weights or contents[MODEL], threads, self._linked(contents))

    def _linked(self, contents: Mapping[str, bytes]) -> Batch:
        """The weights that model.onnx names, and does not hold. A portable folder has none."""
        return {}

    def _checked_contents(self) -> dict[str, bytes]:
        """The files that model.json describes. Those of two exports would give answers that look sound, and are not."""
        contents = {}
        for name, checksum in checksums_of(self.description).items():
            try:
                contents[name] = self._read(name)
            except (FileNotFoundError, KeyError):
                raise BadArgument(f"The portable folder has lost its {name}. Restore it, or export again.") from None
            if checksum not in (None, hashlib.sha256(contents[name]).hexdigest()):
                raise BadArgument(f"{name} is not the file that model.json describes. Copy the whole folder again.")
        return contents

    def _run(self, batch: Batch) -> Batch:
        return dict(zip(("logits", "embedding"), self._session.run(["logits", "embedding"], batch), strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        # The weights are read again, since keeping a second copy would double the memory of every Predictor.
        contents = self._checked_contents() | {DESCRIPTION: json.dumps(self.description).encode()}
        return type(self).from_contents, (contents, self._threads)


def checksums_of(description: Mapping[str, Any]) -> dict[str, str | None]:
    """Of each file that a model.json needs. Format 1 has one for the weights alone."""
    return {TOKENIZER: None, MODEL: description["model_sha256"], **description.get("checksums", {})}


def open_for_callers(model: bytes | Path, threads: int | None = None, linked: Batch | None = None) -> tuple[Any, int]:
    """A session, and how many threads should each run a batch on it. With the session's own, they fill the cores.

    Cores that have a batch each never wait for one another, which is a fifth faster than sharing every batch. The
    session keeps about half of the cores all the same, so that a lone text is not left to one of many.
    """
    cores = threads or usable_cores() or os.cpu_count() or 1
    callers = cores // 2 + 1
    return open_session(model, cores - callers + 1, linked), callers  # its count includes one caller


def open_session(model: bytes | Path, threads: int | None = None, linked: Batch | None = None) -> Any:
    """`linked` has the values of the model's external tensors. They must outlive the session."""
    import onnxruntime  # slow to import, and training does without it

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or usable_cores(), 3
    if linked:
        values = [*map(onnxruntime.OrtValue.ortvalue_from_numpy, linked.values())]
        options.add_external_initializers(list(linked), values)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def usable_cores() -> int:
    """Left to itself, ONNX Runtime starts a thread for each core of the machine, whatever a container may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0  # 0: its own choice
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # of cgroups 2 and 1
        if all((_CPU_LIMITS / name).exists() for name in names):
            quota, period = " ".join((_CPU_LIMITS / name).read_text() for name in names).split()
            if quota.isdecimal():
                return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _encoder(tokenizer_json: str, replacements: Mapping[str, list[int]]) -> Callable[[Sequence[str]], list[list[int]]]:
    import tokenizers

    native: Any = tokenizers.Tokenizer.from_str(tokenizer_json)
    # From tokenizers 1.0 on, only a compiled tokenizer encodes.
    encode_batch = native.compile().encode_batch if hasattr(native, "compile") else native.encode_batch_fast
    replaced = {int(token): others for token, others in replacements.items()}

    def encode(texts: Sequence[str]) -> list[list[int]]:
        rows = [encoding.ids for encoding in encode_batch(list(texts), add_special_tokens=False)]
        return [[new for token in row for new in replaced.get(token, (token,))] for row in rows] if replaced else rows

    return encode
