"""The nodes' private network: a Linux bridge in its own network namespace, with no link to the host's.

That namespace is called the hub. The control plane and DNS listen on the bridge, at the address `HUB`. Each
node attaches itself to the bridge (files/node.sh).
"""

from pathlib import Path

from hack.sandbox import chroot
from hack.sandbox.workspace import Workspace

HUB = "10.200.0.1"
PODS = "10.244.0.0/16"
SERVICES = "10.96.0.0/16"
API_SERVICE = "10.96.0.1"


def node_address(index: int) -> str:
    return f"10.200.0.{10 + index}"


def pod_subnet(index: int) -> str:
    return f"10.244.{index}.0/24"


def namespace_of(pid: int) -> Path:
    return Path(f"/proc/{pid}/ns/net")


def start_hub(workspace: Workspace) -> Path:
    """Create the bridge, and return the path of its network namespace."""
    ready = workspace.state / "hub-ready"
    command = chroot.command("hub.sh", {"HUB": HUB, "READY": ready}, namespaces=["--net"])
    pid = workspace.start("hub", command)
    workspace.wait_for("the private network", ready.exists)
    return namespace_of(pid)
