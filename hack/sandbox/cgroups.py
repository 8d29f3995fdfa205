"""Gives each node a cgroup subtree of its own, which its kubelet sees as the root cgroup."""

from pathlib import Path

from hack import host


def of_cluster(name: str) -> list[Path]:
    """Return the path of a cluster's cgroup in every hierarchy. Nothing is created."""
    return [parent / f"omnistage-{name}" for parent in _parents()]


def create(cluster_name: str, node_name: str) -> list[Path]:
    """Create a node's cgroup in every hierarchy."""
    parents = of_cluster(cluster_name)
    for parent in parents:
        _make(parent)
        if host.has_only_cgroup_v2():
            _delegate(parent)
        _make(parent / node_name)
    return [parent / node_name for parent in parents]


def _parents() -> list[Path]:
    """Return this process's own cgroups, so that its limits apply to the cluster too.

    With cgroup v2, return the root: only that may have both processes and children with limits.
    """
    if host.has_only_cgroup_v2():
        return [host.CGROUPS]
    memberships = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    folders = (
        host.CGROUPS / (controllers.removeprefix("name=") or "unified") / path.lstrip("/")
        for _, controllers, path in memberships
    )
    return [folder for folder in folders if folder.is_dir()]


def _make(cgroup: Path) -> None:
    cgroup.mkdir(exist_ok=True)
    if (cgroup / "cpuset.cpu_exclusive").exists():  # A version 1 cpuset starts with no CPU and no memory.
        for name in ("cpuset.cpus", "cpuset.mems"):
            (cgroup / name).write_text((cgroup.parent / name).read_text())


def _delegate(cgroup: Path) -> None:
    controllers = (cgroup / "cgroup.controllers").read_text().split()
    (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
