"""Removes a cluster's state and cgroups once its owner is gone: `janitor.py STATE [CGROUP...]`.

It runs as a process of its own and waits for standard input to close, which happens however the owner ends.
So an orderly exit and a SIGKILL take the same path.
"""

import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

PATIENCE_SECONDS = 30


def main() -> None:
    state, *cgroups = map(Path, sys.argv[1:])
    sys.stdin.read()
    for cgroup in cgroups:
        _persist(_remove_cgroup, cgroup)
    _persist(shutil.rmtree, state)


def _remove_cgroup(cgroup: Path) -> None:
    for child in cgroup.iterdir():
        if child.is_dir():
            _remove_cgroup(child)
    cgroup.rmdir()


def _persist(remove: Callable[[Path], None], path: Path) -> None:
    """Retry, because the processes that use the path are still dying."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while path.exists():
        try:
            remove(path)
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


if __name__ == "__main__":
    main()
