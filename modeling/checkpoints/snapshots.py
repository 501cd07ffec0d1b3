"""One commit of a model on the Hugging Face hub: its list of files, and its folder in the local cache."""

import contextlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from xltune.modeling.checkpoints.config_files import HUGGINGFACE_CONFIG
from xltune.processors import UserError
from xltune.processors.files import file_in

_LISTING_SECONDS = 5


class HubUnreachable(UserError):
    """No server answered, so asking for another model would only take as long."""


@dataclass(frozen=True)
class Listing:
    """What a server says of a commit. `files` is empty if it gave no list, as some mirrors do not."""

    files: dict[str, str | None]  # name to the hash of the content
    is_private: bool = False
    was_answered: bool = True
    failure: str = ""  # why the request for the list failed


@dataclass(frozen=True)
class Snapshot:
    name: str
    folder: str

    @classmethod
    def cached(cls, name: str, revision: str | None) -> "Snapshot | None":
        config = huggingface_hub.try_to_load_from_cache(name, HUGGINGFACE_CONFIG, revision=revision)
        return cls(name, os.path.dirname(config)) if isinstance(config, str) else None

    @classmethod
    def download(cls, name: str, revision: str | None) -> "Snapshot":
        """Fetches the config, which settles the commit that all other files come from."""
        if not (config := _download(name, HUGGINGFACE_CONFIG, revision)):
            raise UserError(
                f"--init_checkpoint={name} is not a local path, and the hub has no {HUGGINGFACE_CONFIG} under that "
                f"name{f' at --model_revision={revision}' if revision else ''}. Check the spelling, and that it is "
                f"a whole Transformers model rather than an adapter or a GGUF file. The hub is {constants.ENDPOINT}."
            )
        return cls(name, os.path.dirname(config))

    @property
    def commit(self) -> str:
        return os.path.basename(self.folder)

    @property
    def repository(self) -> Path:
        """The cache's folder for all commits of the model."""
        return Path(self.folder).parent.parent

    @cached_property
    def listing(self) -> Listing:
        return list_files(self.name, self.commit)

    def knows(self, file: str) -> bool:
        """Whether the cache has the file, or remembers that the commit lacks it."""
        return bool(file_in(self.folder, file)) or self._absence_mark(file).exists()

    def fetch(self, file: str) -> str | None:
        """The local path of a file, or None if the commit lacks it. Later calls find the answer in the cache."""
        if self.knows(file):
            return file_in(self.folder, file)
        may_exist = file in self.listing.files or not self.listing.files
        if may_exist and (path := _download(self.name, file, self.commit)):
            return path
        if file in self.listing.files or (may_exist and file.endswith(".safetensors")):
            return None  # a mirror may have it next time
        with contextlib.suppress(OSError):  # The library leaves this mark only for the hub's own 404, not a mirror's.
            self._absence_mark(file).parent.mkdir(parents=True, exist_ok=True)
            self._absence_mark(file).touch()
        return None

    def _absence_mark(self, file: str) -> Path:
        return self.repository / ".no_exist" / self.commit / file


def list_files(name: str, revision: str) -> Listing:
    try:
        info = huggingface_hub.HfApi().model_info(
            name, revision=revision, files_metadata=True, timeout=_LISTING_SECONDS
        )
    except Exception as error:  # Which errors a failed request raises depends on the hub library's HTTP client.
        was_answered = isinstance(error, ValueError | KeyError) or _status(error) is not None
        return Listing({}, was_answered=was_answered, failure=cause_of(error))
    found = {file.rfilename: file.blob_id for file in info.siblings or ()}
    return Listing(found if HUGGINGFACE_CONFIG in found else {}, is_private=bool(info.private))


def _download(name: str, file: str, revision: str | None) -> str | None:
    try:
        return huggingface_hub.hf_hub_download(name, file, revision=revision)
    except errors.RevisionNotFoundError:
        raise UserError(
            f"{name} has no branch, tag or commit {revision or 'main'} on the hub. Check --model_revision."
        ) from None
    except errors.GatedRepoError:
        raise UserError(
            f"{name} is a gated model. Accept its terms at {constants.ENDPOINT}/{name}, and set HF_TOKEN to a token "
            "of that account."
        ) from None
    except Exception as error:
        # The status decides, because the library reports a mirror's plain 404 as a failure to connect.
        if _status(error) == 404 and not isinstance(error, errors.RepositoryNotFoundError):
            return None
        kind = UserError if _status(error) or _lacks_headers(error) else HubUnreachable
        raise kind(f"--init_checkpoint={name} is not a local path, and {_failure(error, file)}") from None


def _failure(error: Exception, file: str) -> str:
    status = _status(error)
    if constants.HF_HUB_OFFLINE:
        return (
            f"its {file} is not in the cache at {constants.HF_HUB_CACHE}, while HF_HUB_OFFLINE forbids the hub. "
            "Unset that for one run, or give a folder that holds the model."
        )
    if status in (401, 403, 404):
        return (
            f"the hub has no such model, or denies access to its {file} ({cause_of(error)}). Check the spelling; "
            "for a private model, set HF_TOKEN to a valid token."
        )
    if status:
        remedy = "Try again later"
    elif _lacks_headers(error):
        remedy = "Set HF_ENDPOINT to a server that sends the hub's X-Repo-Commit and ETag headers"
    else:
        remedy = f"Check the connection, any proxy, and that {constants.HF_HUB_CACHE} can be written to"
    return (
        f"its {file} could not be fetched from the hub at {constants.ENDPOINT} ({cause_of(error)}). "
        f"{remedy}, or give a folder that holds the model."
    )


def cause_of(error: BaseException) -> str:
    """What went wrong first, in one line. The library wraps most failures in one error that blames the connection."""
    if (response := getattr(error, "response", None)) is not None:
        said = getattr(error, "server_message", None)
        return " ".join(f"status {response.status_code}{f': {said}' if said else ''}".split())
    if error.__cause__:
        return cause_of(error.__cause__)
    return " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".:")


def _lacks_headers(error: Exception) -> bool:
    """Whether a server answered, but not as the hub does. A plain file server or a login page does that."""
    return isinstance(error.__cause__, errors.FileMetadataError)


def _status(error: Exception) -> int | None:
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)
