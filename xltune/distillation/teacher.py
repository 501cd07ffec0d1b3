"""The teacher as its dump describes it, and its weights for the work that needs more than the dump."""

import contextlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xltune.distillation import dump_files as dumps
from xltune.model.model_folder import as_trained
from xltune.model.opening import Origin, named_checkpoint
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.modeling.checkpoints import locate
from xltune.processors import UserError, files
from xltune.runs.run_record import MODEL
from xltune.runs.trained_rows import rows_trained_on


@dataclass(frozen=True, kw_only=True)
class Teacher:
    folder: str  # of the dump
    manifest: Mapping[str, Any]
    model: TextModel
    model_dir: str  # where its checkpoint is looked for, if the run has moved since the dump
    at_hand: Trained | None  # a model that the call has open, which may be this one

    @classmethod
    def dumped_in(cls, folder: str, model_dir: str, at_hand: Trained | None = None) -> "Teacher":
        manifest, model = dumps.open_dump(folder)
        return cls(folder=folder, manifest=manifest, model=model, model_dir=model_dir, at_hand=at_hand)

    @property
    def fingerprint(self) -> str:
        return self.manifest["teacher"]

    def table(self) -> np.ndarray:
        """Its word embeddings."""
        return np.load(io.BytesIO(files.read_bytes(files.join(self.folder, dumps.TABLE))))

    @cached_property
    def trained(self) -> Trained | None:
        """None if the checkpoint that was dumped is gone, or has changed."""
        if self.at_hand and self.at_hand.logits_fingerprint == self.fingerprint:
            return self.at_hand
        stored, backbone = self.manifest["checkpoint"], self.model.backbone
        for path in (stored, *(files.join(self.model_dir, *inner, files.name_of(stored)) for inner in ([], [MODEL]))):
            with contextlib.suppress(UserError):  # it is gone, or another model has taken its place
                if files.exists(f"{path}.index"):
                    origin = named_checkpoint(path, backbone)
                else:
                    origin = Origin(backbone, locate(files.folder_of(path)).weights if files.exists(path) else None)
                trained = as_trained(self.model, origin, 0.0)
                if trained.logits_fingerprint == self.fingerprint:
                    return trained
        return None

    def trained_rows(self) -> np.ndarray:
        """The digests of the rows that it learnt, as far as they are known. What it learnt, its student may have."""
        return rows_trained_on(self.trained.weights if self.trained else None)

    def needed_for(self, flag: str) -> Trained:
        if not self.trained:
            raise UserError(
                f"{flag} needs the teacher's own weights, but {self.manifest['checkpoint']} is gone or has changed. "
                "Give the teacher's folder as --output_dir or --model_dir."
            )
        return self.trained
