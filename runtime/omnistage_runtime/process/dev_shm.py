"""Clears what a crashed container left in /dev/shm, which outlives it and counts against its memory limit."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

import prometheus_client

FOLDER = Path("/dev/shm")

# Python's segments and semaphores, then PyTorch's, NCCL's and CUDA's.
_SEGMENTS = ("psm_*", "sem.mp-*", "torch_*", "nccl-*", "cuda.shm.*")
# Upstream's connector names a segment after its request, and keeps a lock file beside it.
_LOCK_PREFIX, _LOCK_SUFFIX = "shm_", "_lockfile.lock"
_LITTLE_ROOM = 0.05


def clear(folder: Path = FOLDER) -> int:
    """Remove this user's files of the engine's kinds, if the folder is the pod's own. Returns how many.

    If that leaves it full, this user's other files go too, or every later start would fail as the last did.
    """
    if not _is_the_pod_s(folder):
        return 0
    locks = list(folder.glob(f"{_LOCK_PREFIX}?*{_LOCK_SUFFIX}"))
    locked = [folder / lock.name.removeprefix(_LOCK_PREFIX).removesuffix(_LOCK_SUFFIX) for lock in locks]
    removed = _remove([*locked, *locks, *(path for pattern in _SEGMENTS for path in folder.glob(pattern))])
    return removed + (_remove(list(folder.rglob("*"))) if is_full(folder) else 0)


def is_full(folder: Path = FOLDER) -> bool:
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return False
    return usage.free < _LITTLE_ROOM * usage.total


def register_gauge(registry: prometheus_client.CollectorRegistry) -> None:
    """Export the bytes that /dev/shm holds."""
    gauge = prometheus_client.Gauge(
        "omnistage_shared_memory_bytes", "Bytes in use in this pod's /dev/shm.", registry=registry
    )
    gauge.set_function(lambda: shutil.disk_usage(FOLDER).used)


def _remove(paths: Iterable[Path]) -> int:
    removed = 0
    for path in paths:
        with contextlib.suppress(OSError):
            if path.lstat().st_uid == os.getuid():
                path.unlink()
                removed += 1
    return removed


def _is_the_pod_s(folder: Path) -> bool:
    """The kubelet gives an emptyDir the pod's fsGroup and the setgid bit. A host's folder has neither."""
    if not folder.is_dir():
        return False
    found = folder.stat()
    return bool(found.st_mode & stat.S_ISGID) and found.st_gid in (os.getgid(), *os.getgroups())
