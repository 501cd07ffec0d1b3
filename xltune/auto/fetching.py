"""Opens encoders for trials, and notes how long their downloads took, which the budget leaves out."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator, Sequence

from xltune.auto import encoders
from xltune.auto.encoders import Candidate
from xltune.model.legibility import can_read
from xltune.model.opening import Origin, open_origin, with_flags
from xltune.modeling.checkpoints.snapshots import HubUnreachable, Snapshot
from xltune.processors import UserError
from xltune.settings.groups import ModelFlags

log = logging.getLogger("xltune")
_TRIAL_LENGTH = 256
_OPENING_SECONDS = 2.0  # an encoder that takes longer to open is being downloaded


def for_trials(origin: Origin, flags: ModelFlags) -> Origin:
    """It pools by the mean, and reads the start and end of a long text, unless the flags say otherwise."""
    backbone = origin.backbone
    usual = min(_TRIAL_LENGTH, backbone.declared_length or _TRIAL_LENGTH, backbone.config.max_length or _TRIAL_LENGTH)
    reading = ModelFlags(
        max_seq_length=flags.max_seq_length or usual,
        truncation=flags.truncation or "head_tail",
        pooling=flags.pooling or "mean",
    )
    return dataclasses.replace(origin, backbone=with_flags(backbone, reading))


class Opener:
    def __init__(self, flags: ModelFlags) -> None:
        self.pooling, self.download_seconds = flags.pooling or "mean", 0.0
        self._flags, self._is_offline = flags, False

    def open(self, path: str | None) -> Origin:
        with self._downloading():
            origin = open_origin(path, dataclasses.replace(self._flags, pooling=self.pooling, ngrams=True))
        return for_trials(origin, dataclasses.replace(self._flags, pooling=self.pooling))

    def for_language(self, texts: Sequence[str], english: Candidate) -> tuple[Candidate, Origin]:
        """That English encoder, or another if it cannot be had, or the multilingual one if the texts need it."""
        if encoders.is_beyond_latin(texts):
            return self._first_available([encoders.MULTILINGUAL])
        found, origin = self._first_available([*dict.fromkeys([english, *encoders.ENGLISH, encoders.QUICK])])
        if not can_read(origin.backbone, texts) and (other := self.if_available(encoders.MULTILINGUAL)):
            return encoders.MULTILINGUAL, other
        return found, origin

    def _first_available(self, candidates: Sequence[Candidate]) -> tuple[Candidate, Origin]:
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
