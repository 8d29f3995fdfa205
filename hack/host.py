"""Checks whether this machine can run the sandbox's real nodes.

If it cannot, `hack.install` leaves out Debian's packages, and the tests and the demo report the reason.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# Stage pods import compiled packages from the host's .venv, so the two Pythons must be of one version.
DEBIAN_SUITE = "bookworm"
DEBIAN_PYTHON = "3.11"

CGROUPS = Path("/sys/fs/cgroup")
_CONTROLLERS = ("cpu", "cpuset", "memory", "pids")
_PROGRAMS = ("apt-get", "dpkg", "mount", "nsenter", "pivot_root", "unshare", "wget")


def unsupported_reason() -> str | None:
    """Return why real nodes cannot run here, or None if they can."""
    if sys.platform != "linux":
        return f"real nodes need Linux, and this is {sys.platform}"
    if os.geteuid() != 0:
        return "real nodes need root"
    if not Path("/etc/debian_version").exists():
        return "real nodes are built from Debian's packages, and this system is not Debian-like"
    python = python_version()
    if python != DEBIAN_PYTHON:
        return f"the sandbox's images share .venv and have Python {DEBIAN_PYTHON}, but this is {python}"
    missing = [name for name in _PROGRAMS if not shutil.which(name)]
    if missing:
        return f"real nodes need programs that are not on PATH: {', '.join(missing)}"
    return _namespace_problem() or _cgroup_problem()


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def has_only_cgroup_v2() -> bool:
    return (CGROUPS / "cgroup.controllers").exists()


def _namespace_problem() -> str | None:
    command = ["unshare", "--mount", "--net", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "true"]
    probe = subprocess.run(command, capture_output=True, text=True)
    return f"real nodes need private namespaces ({probe.stderr.strip()})" if probe.returncode else None


def _cgroup_problem() -> str | None:
    if has_only_cgroup_v2():
        enabled = (CGROUPS / "cgroup.subtree_control").read_text().split()
        usable = enabled if os.access(CGROUPS, os.W_OK) else []
    else:
        usable = [name for name in _CONTROLLERS if os.access(CGROUPS / name, os.W_OK)]
    missing = [name for name in _CONTROLLERS if name not in usable]
    if missing:
        return f"real nodes need cgroup controllers that are off or read-only here: {', '.join(missing)}"
    return None
