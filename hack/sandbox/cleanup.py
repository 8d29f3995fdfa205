"""Removes a cluster's files and cgroups once its owner has ended: `cleanup.py STATE [CGROUP...]`.

It runs as a separate process, and waits for its standard input to close, which happens however the owner
ends. So a normal exit and a SIGKILL are handled in the same way.
"""

import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

_RETRY_SECONDS = 30


def main() -> None:
    state, *cgroups = map(Path, sys.argv[1:])
    sys.stdin.read()
    for cgroup in cgroups:
        _remove_with_retries(_remove_cgroup, cgroup)
    _remove_with_retries(shutil.rmtree, state)


def _remove_cgroup(cgroup: Path) -> None:
    for child in cgroup.iterdir():
        if child.is_dir():
            _remove_cgroup(child)
    cgroup.rmdir()


def _remove_with_retries(remove: Callable[[Path], None], path: Path) -> None:
    """Remove `path`. That can fail at first, because the processes that use it are still exiting."""
    deadline = time.monotonic() + _RETRY_SECONDS
    while path.exists():
        try:
            remove(path)
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


if __name__ == "__main__":
    main()
