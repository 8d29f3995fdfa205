"""Downloads from the Hugging Face hub, with progress and failures in words that a user can act on."""

import contextlib
import errno
import fcntl
import io
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import tqdm
from huggingface_hub import constants, errors

from omnistage_runtime.errors import ModelUnavailableError

_REPORT_INTERVAL_SECONDS = 2.0
# A partial file is deleted only after it has been unchanged for this long. Its lock alone does not show that
# the download has ended, because some network file systems grant every lock.
_IDLE_SECONDS = 60

# The first class that matches an error is used, so subclasses come before their bases.
_CAUSES: dict[type[Exception], str] = {
    errors.GatedRepoError: "is gated; accept its terms on the hub, and set spec.hubTokenSecret",
    errors.RepositoryNotFoundError: "is not on the hub or is private; check its name and spec.hubTokenSecret",
    errors.RevisionNotFoundError: "has no such revision; check modelRevision",
    errors.HFValidationError: "is neither a hub id nor an absolute path",
}


def is_offline() -> bool:
    """Return whether HF_HUB_OFFLINE is set, so that only the cache may be used."""
    return constants.HF_HUB_OFFLINE


def list_files(model: str, revision: str) -> list[str]:
    """Return the paths of the revision's files, whether or not they have been downloaded.

    The list is empty in offline mode, if an older version of the hub's client filled the cache.
    """
    download(model, revision, [], report=lambda _: None)
    try:
        return [file.path for file in huggingface_hub.get_cached_repo_tree(model, revision=revision)]
    except errors.CachedRepoTreeNotFoundError:
        return []


def download(model: str, revision: str, patterns: list[str], report: Callable[[str], None]) -> Path:
    """Download the files that match `patterns`, and return the revision's folder in the cache."""
    progress = _progress_bar(lambda amount: report(f"downloading {model}: {amount}"))
    try:
        _remove_partial_files(model)
        folder = huggingface_hub.snapshot_download(
            model, revision=revision, allow_patterns=patterns, tqdm_class=progress
        )
    except Exception as error:
        raise ModelUnavailableError(f"The model {model} (revision {revision}) {_cause(error)}.") from error
    # Clean up again. If the previous container was killed just before this one started, its partial files
    # were still too recent to delete before the download.
    _remove_partial_files(model)
    return Path(folder)


def _remove_partial_files(model: str) -> None:
    """Delete the partial files of killed downloads. The hub's client never resumes or removes such a file."""
    cache = Path(constants.HF_HUB_CACHE)
    repository = f"models--{model.replace('/', '--')}"
    for partial in (cache / repository / "blobs").glob("*.incomplete"):
        etag = partial.name.partition(".")[0]
        # Skip the file if its lock cannot be taken: a download holds the lock, or the cache is read-only.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            lock = cache / ".locks" / repository / f"{etag}.lock"
            if lock.exists():
                fcntl.flock(stack.enter_context(lock.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - partial.stat().st_mtime > _IDLE_SECONDS:
                partial.unlink()


def _cause(error: Exception) -> str:
    """Return why a download failed, as words that follow the model's name."""
    for kind, cause in _CAUSES.items():
        if isinstance(error, kind):
            return cause
    cache = constants.HF_HUB_CACHE
    number = getattr(error, "errno", None)
    if number in (errno.EACCES, errno.EROFS):
        return (
            f"cannot be stored, because {cache} is not writable; make the volume of spec.modelCache writable"
            f" by user {os.geteuid()} or group {os.getegid()}, or fill it first and set modelCache.offline"
        )
    if number in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"cannot be stored, because {cache} is full; free space there, or name a larger spec.modelCache"
        )
    if constants.HF_HUB_OFFLINE:
        return f"is incomplete in the cache at {cache}, and the hub is turned off"
    detail = str(error).splitlines()[0].rstrip(".") if str(error) else repr(error)
    return f"could not be downloaded: {detail}"


def _progress_bar(report: Callable[[str], None]) -> Any:
    """Return a progress bar class that reports the downloaded bytes every few seconds, and draws nothing."""
    reported_at = 0.0

    class Bar(tqdm.tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*args, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            nonlocal reported_at
            has_megabytes = self.unit == "B" and min(self.n, self.total or 0) >= 1e6
            if has_megabytes and time.monotonic() - reported_at > _REPORT_INTERVAL_SECONDS:
                reported_at = time.monotonic()
                report(f"{self.n / 1e6:,.0f} of {self.total / 1e6:,.0f} MB")

    return Bar
