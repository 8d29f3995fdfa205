"""Runs a script of files/ inside the Debian tree that holds the container tools.

The script is PID 1 of its own namespaces, so its processes and mounts end with it. What it writes to / is
thrown away. It sees the checkout read-only, and build/ writable, both at their paths on the host.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hack import paths

FILES = Path(__file__).resolve().parent / "files"


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path | str
    mode: Literal["ro", "rw"] = "ro"


def command(
    script: str,
    environment: Mapping[str, str | Path],
    mounts: Sequence[Mount] = (),
    namespaces: Sequence[str] = (),
) -> list[str]:
    """`namespaces` are flags of unshare, for those wanted besides mounts and process ids."""
    everything = [Mount(paths.ROOT, paths.ROOT), Mount(paths.BUILD, paths.BUILD, "rw"), *mounts]
    variables = {"PATH": f"/usr/sbin:/usr/bin:{paths.BIN}", "HOME": "/root", "FILES": FILES, **environment}
    return [
        *("unshare", "--mount", "--pid", "--kill-child", *namespaces),
        *("bash", str(FILES / "enter.sh"), str(paths.NODE_ROOT)),
        *(str(word) for mount in everything for word in (mount.source, mount.target, mount.mode)),
        *("--", "env", "--ignore-environment", *(f"{name}={value}" for name, value in variables.items())),
        *("bash", str(FILES / script)),
    ]
