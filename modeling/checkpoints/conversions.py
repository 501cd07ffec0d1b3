"""Finds the safetensors that the hub's bot has made of a model's pickled weights, in a pull request.

It only looks. Asking for a conversion would open a pull request on someone else's model.
"""

import contextlib
import re

import huggingface_hub

from xltune.modeling.checkpoints.safetensors_files import INDEX_FILE, WEIGHTS_FILE
from xltune.modeling.checkpoints.snapshots import Listing, Snapshot, cause_of, list_files
from xltune.processors import UserError

_BOT, _TITLE = "SFconvertbot", "Adding `safetensors` variant of this model"
_PICKLE = re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin")


def has_safetensors(listing: Listing) -> bool:
    return WEIGHTS_FILE in listing.files or INDEX_FILE in listing.files


def pickles(listing: Listing) -> dict[str, str | None]:
    return {name: content for name, content in listing.files.items() if _PICKLE.fullmatch(name)}


def cached_conversion(snapshot: Snapshot) -> Snapshot | None:
    return Snapshot.cached(snapshot.name, _reference(snapshot))


def find_conversion(snapshot: Snapshot) -> Snapshot | None:
    """The commit of an open conversion that was made from exactly the snapshot's pickles."""
    wanted = pickles(snapshot.listing)
    for revision in _proposals(snapshot) if wanted and all(wanted.values()) else ():
        listing = list_files(snapshot.name, revision)
        if listing.failure:
            raise _search_failed(snapshot, listing.failure)
        if has_safetensors(listing) and pickles(listing) == wanted:
            converted = Snapshot.download(snapshot.name, revision)
            with contextlib.suppress(OSError):  # without it, the next call looks the conversion up again
                path = snapshot.repository / "refs" / _reference(snapshot)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(converted.commit)
            return converted
    return None


def _proposals(snapshot: Snapshot) -> list[str]:
    """Anyone can open a pull request with that title on a public model, so there the author must be the bot."""
    try:
        discussions = list(
            huggingface_hub.HfApi().get_repo_discussions(
                snapshot.name, discussion_type="pull_request", discussion_status="open"
            )
        )
    except Exception as error:  # Which errors a failed request raises depends on the hub library's HTTP client.
        raise _search_failed(snapshot, cause_of(error)) from None
    return [
        f"refs/pr/{discussion.num}"
        for discussion in discussions
        if discussion.title == _TITLE and (discussion.author == _BOT or snapshot.listing.is_private)
    ]


def _search_failed(snapshot: Snapshot, cause: str) -> UserError:
    return UserError(
        f"{snapshot.name} has only pickled weights, and the search for their conversion to safetensors failed "
        f"({cause}). Try again later, or name the conversion's pull request as --model_revision=refs/pr/N."
    )


def _reference(snapshot: Snapshot) -> str:
    """The name under which the cache remembers a commit's conversion."""
    return f"safetensors-of/{snapshot.commit}"
