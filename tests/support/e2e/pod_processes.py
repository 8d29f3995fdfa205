"""Kills, freezes and measures the processes of a sandbox pod. They all descend from this process."""

import contextlib
import os
import signal
from pathlib import Path

from tests.support.kube import name


def processes(pod):
    """Return the process ids of the pod's main container."""
    container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if container in (folder / "cgroup").read_text():
                found.append(int(folder.name))
    assert found, f"{name(pod)} has no process"
    return sorted(found)


def send(pod, number):
    for pid in processes(pod):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill(space, pod):
    """Kill the pod's processes with no drain. Also delete the pod, to avoid the kubelet's back-off."""
    send(pod, signal.SIGKILL)
    space.kubectl("delete", "pod", name(pod), "--grace-period=1", "--wait=false", "--ignore-not-found")


def freeze(pod):
    send(pod, signal.SIGSTOP)


def mebibytes(pod):
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in processes(pod))
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20
