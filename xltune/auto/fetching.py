"""Opens encoders for trials, and notes how long their downloads took, which the budget leaves out."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator, Sequence

from xltune.auto.encoders import Candidate
from xltune.model.opening import Origin, open_origin, with_flags
from xltune.modeling.checkpoints.snapshots import HubUnreachable, Snapshot
from xltune.processors import UserError
from xltune.settings.groups import ModelFlags

log = logging.getLogger("xltune")
_TRIAL_LENGTH = 256
_OPENING_SECONDS = 2.0  # an encoder that takes longer to open is being downloaded


class Opener:
    def __init__(self, flags: ModelFlags) -> None:
        self.pooling, self.download_seconds = flags.pooling or "mean", 0.0
        self._flags, self._is_offline = flags, False

    def open(self, path: str | None) -> Origin:
        flags = self._flags
        with self._downloading():
            origin = open_origin(path, dataclasses.replace(flags, pooling=self.pooling, ngrams=True))
        length = flags.max_seq_length or min(_TRIAL_LENGTH, origin.backbone.config.max_length or _TRIAL_LENGTH)
        reading = ModelFlags(max_seq_length=length, truncation=flags.truncation or "head_tail")
        return dataclasses.replace(origin, backbone=with_flags(origin.backbone, reading))

    def first_available(self, candidates: Sequence[Candidate]) -> tuple[Candidate, Origin]:
        failures = []
        for candidate in candidates:
            if not (failure := self._fetch(candidate)):
                return candidate, self.open(candidate.name)
            failures.append(failure)
        raise UserError(
            f"--auto needs a pretrained encoder, and could not get {candidates[0].name}. Without a network, give a "
            f"model's folder as --init_checkpoint. The reason: {failures[0]}"
        )

    def if_available(self, candidate: Candidate) -> Origin | None:
        if failure := self._fetch(candidate):
            log.warning("%s is left out of the choice. %s", candidate.name, failure)
            return None
        return self.open(candidate.name)

    def _fetch(self, candidate: Candidate) -> str | None:
        """Brings it into the cache, or says why it cannot be had."""
        if self._is_offline and not Snapshot.cached(candidate.name, None):
            return "The hub cannot be reached."
        try:
            with self._downloading():
                open_origin(candidate.name, ModelFlags())
        except UserError as error:
            self._is_offline |= isinstance(error, HubUnreachable)
            return str(error)
        return None

    @contextlib.contextmanager
    def _downloading(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.download_seconds += max(0.0, time.monotonic() - began - _OPENING_SECONDS)
