"""Runs a script from files/ in the Debian root file system that has the container tools.

The script is PID 1 of its own namespaces, so its processes and mounts end with it. What it writes to / is
discarded. It sees the checkout read-only, and build/ writable, both at the same paths as on the host.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hack import paths

FILES = Path(__file__).resolve().parent / "files"


@dataclass(frozen=True)
class Mount:
    """A bind mount from the host into the chroot."""

    source: Path
    target: Path | str
    mode: Literal["ro", "rw"] = "ro"


def command(
    script: str,
    environment: Mapping[str, str | Path],
    mounts: Sequence[Mount] = (),
    namespaces: Sequence[str] = (),
) -> list[str]:
    """Return the command line that runs `script`.

    It always gets mount and PID namespaces. `namespaces` are the flags of `unshare` for any others.
    """
    all_mounts = [Mount(paths.ROOT, paths.ROOT), Mount(paths.BUILD, paths.BUILD, "rw"), *mounts]
    variables = {"PATH": f"/usr/sbin:/usr/bin:{paths.BIN}", "HOME": "/root", "FILES": FILES, **environment}
    return [
        *("unshare", "--mount", "--pid", "--kill-child", *namespaces),
        *("bash", str(FILES / "enter.sh"), str(paths.NODE_ROOT)),
        *(str(word) for mount in all_mounts for word in (mount.source, mount.target, mount.mode)),
        *("--", "env", "--ignore-environment", *(f"{name}={value}" for name, value in variables.items())),
        *("bash", str(FILES / script)),
    ]
