"""However its owner ends, a cluster leaves the host as it found it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from hack import host, paths, sandbox

TUNABLES = [
    "kernel/hostname",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "net/ipv4/ip_forward",
    "net/netfilter/nf_conntrack_max",
    "vm/overcommit_memory",
]


def host_state():
    """What a cluster must not change even while it runs."""
    tunables = [Path("/proc/sys", name) for name in TUNABLES]
    return {
        "mounts": Path("/proc/self/mounts").read_text(),
        "links": socket.if_nameindex(),
        "routes": Path("/proc/net/route").read_text(),
        "tunables": {path: path.read_text() for path in tunables if path.exists()},
    }


def footprint():
    """What clusters hold while they run. Another may be up, so tests compare this with an earlier one."""
    cgroups = set()
    for parent, children, _ in os.walk(host.CGROUPS):
        cgroups |= {Path(parent, name) for name in children if name.startswith("omnistage-")}
    return cgroups | set(paths.BUILD.glob("clusters/*"))


def survivors(processes):
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not check() and time.monotonic() < deadline:
        time.sleep(0.1)


@contextlib.contextmanager
def owner(*args):
    command = [sys.executable, "-m", "hack.sandbox", *args]
    with psutil.Popen(command, cwd=paths.ROOT, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def cluster_of(process):
    line = process.stdout.readline()
    assert line.startswith("export KUBECONFIG="), "the cluster did not start"
    return sandbox.Cluster(Path(line.removeprefix("export KUBECONFIG=").partition(" PATH=")[0]))


@pytest.mark.nodes
def test_sigkill_with_a_running_pod_leaves_nothing():
    state, before = host_state(), footprint()
    with owner() as process:
        cluster = cluster_of(process)
        cluster.kubectl("run", "idle", "--image=localhost/omnistage:dev", "--", "tail", "-f", "/dev/null")
        cluster.kubectl("wait", "pod/idle", "--for=condition=Ready", "--timeout=60s")
        started = process.children(recursive=True)
        assert {"etcd", "kubelet", "containerd", "tail"} <= {child.name() for child in survivors(started)}
        assert any(path.is_relative_to(host.CGROUPS) for path in footprint() - before)
        assert host_state() == state

        os.killpg(process.pid, signal.SIGKILL)

    eventually(lambda: not survivors(started))
    assert survivors(started) == []
    assert footprint() - before == set()
    assert host_state() == state


def child_names(process):
    """Unlike a child's own `name()`, this skips one that ends meanwhile."""
    return {
        child.info["name"]
        for child in psutil.process_iter(["ppid", "name"])
        if child.info["ppid"] == process.pid
    }


def test_sigkill_during_start_up_leaves_nothing():
    before = footprint()
    with owner("--no-nodes") as process:
        eventually(lambda: "kube-apiserver" in child_names(process))
        started = process.children(recursive=True)
        assert footprint() - before

        process.kill()

    eventually(lambda: not survivors(started))
    assert survivors(started) == []
    assert footprint() - before == set()


@pytest.mark.control_plane
def test_sigterm_cleans_up_before_the_owner_exits():
    before = footprint()
    with owner("--no-nodes") as process:
        cluster_of(process)
        started = process.children(recursive=True)

        process.terminate()

        assert process.wait() == 0
        assert survivors(started) == []
        assert footprint() - before == set()
