"""Puts a running gateway under the memory limit that the operator gives its container."""

import contextlib
import uuid

import psutil
import pytest

from hack import host
from hack.sandbox import cgroups
from omnistage_api import quantities
from tests.support.objects import gpus
from tests.support.operator.simulated_cluster import plan


def container_limit(manifest):
    """Return the gateway's default memory limit, and the variables that the kubelet would fill in with it."""
    result = plan(manifest, gpus("node", "H100", 8))
    (deployment,) = (body for body in result.objects if body["kind"] == "Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    limit = int(quantities.parse(container["resources"]["limits"]["memory"]))
    source = {"resourceFieldRef": {"resource": "limits.memory"}}
    return limit, {
        variable["name"]: str(limit) for variable in container["env"] if variable.get("valueFrom") == source
    }


@contextlib.contextmanager
def limited(process, limit):
    """Move a process, but not its children, to a cgroup with this limit and no swap. It is killed at the end.

    What it has already stays charged to its old cgroup, so that much is taken off the limit.
    """
    remaining = str(limit - psutil.Process(process.pid).memory_info().rss)
    if host.has_only_cgroup_v2():
        settings = {"memory.max": remaining, "memory.swap.max": "0"}
    else:
        settings = {"memory.limit_in_bytes": remaining, "memory.swappiness": "0"}
    name = f"memory-{uuid.uuid4().hex[:8]}"
    try:
        (cgroup,) = (path for path in cgroups.of_cluster(name) if (path.parent / "memory.stat").exists())
        cgroup.mkdir()
    except (OSError, ValueError) as error:
        pytest.skip(f"No memory cgroup can be made here: {error}")
    try:
        for file, value in settings.items():
            (cgroup / file).write_text(value)
        (cgroup / "cgroup.procs").write_text(str(process.pid))
        yield cgroup
    finally:
        process.kill()
        process.wait()
        cgroup.rmdir()
