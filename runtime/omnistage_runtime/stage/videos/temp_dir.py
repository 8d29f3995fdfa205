"""A temporary folder for one process's videos. A lock marks it as in use."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "omnistage-videos-"


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    """Remove the folders that dead processes left, and yield a new one, which is removed after the block."""
    for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), _locked(other):
            shutil.rmtree(other)
    # The folder gets its final name only once it is locked. Otherwise a stage that starts at the same time
    # might remove it.
    draft = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}"))
    with _locked(draft):
        own = draft.rename(draft.with_name(draft.name.removeprefix(".")))
        try:
            yield own
        finally:
            shutil.rmtree(own, ignore_errors=True)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    descriptor = os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
