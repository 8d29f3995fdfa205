"""Does to a pod's processes what a crash or a hung driver would. They all descend from this process."""

import contextlib
import os
import signal
from pathlib import Path

from tests.support.kube import name


def processes(pod):
    """The ids of those in its main container."""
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
    """With no chance to drain. It is then deleted too, or the kubelet's back-off would set the pace."""
    send(pod, signal.SIGKILL)
    space.kubectl("delete", "pod", name(pod), "--grace-period=1", "--wait=false", "--ignore-not-found")


def freeze(pod):
    send(pod, signal.SIGSTOP)


def mebibytes(pod):
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in processes(pod))
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20
