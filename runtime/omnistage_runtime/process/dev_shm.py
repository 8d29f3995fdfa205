"""Removes what a crashed container left in /dev/shm.

Those files outlive the container, and count against the pod's memory limit.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

FOLDER = Path("/dev/shm")

# Python's segments and semaphores, then PyTorch's, NCCL's and CUDA's.
_SEGMENTS = ("psm_*", "sem.mp-*", "torch_*", "nccl-*", "cuda.shm.*")
# vLLM-Omni's connector names a segment after its request, and keeps a lock file beside it.
_LOCK_PREFIX = "shm_"
_LOCK_SUFFIX = "_lockfile.lock"
_MIN_FREE_FRACTION = 0.05


def clear(folder: Path = FOLDER) -> int:
    """Remove the files that this user's engines created, and return how many were removed.

    It does nothing unless the folder is the pod's own volume. If the folder is still full afterwards, it also
    removes this user's other files, because every later start would otherwise fail for lack of space.
    """
    if not _is_empty_dir_volume(folder):
        return 0
    locks = list(folder.glob(f"{_LOCK_PREFIX}?*{_LOCK_SUFFIX}"))
    locked = [folder / lock.name.removeprefix(_LOCK_PREFIX).removesuffix(_LOCK_SUFFIX) for lock in locks]
    segments = [path for pattern in _SEGMENTS for path in folder.glob(pattern)]
    removed = _remove([*locked, *locks, *segments])
    if is_full(folder):
        removed += _remove(list(folder.rglob("*")))
    return removed


def is_full(folder: Path = FOLDER) -> bool:
    """Return whether the folder's file system has almost no free space."""
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return False
    return usage.free < _MIN_FREE_FRACTION * usage.total


def _remove(paths: Iterable[Path]) -> int:
    removed = 0
    for path in paths:
        with contextlib.suppress(OSError):
            if path.lstat().st_uid == os.getuid():
                path.unlink()
                removed += 1
    return removed


def _is_empty_dir_volume(folder: Path) -> bool:
    """Return whether the folder has the pod's fsGroup and the setgid bit. The host's /dev/shm does not."""
    if not folder.is_dir():
        return False
    found = folder.stat()
    return bool(found.st_mode & stat.S_ISGID) and found.st_gid in (os.getgid(), *os.getgroups())
