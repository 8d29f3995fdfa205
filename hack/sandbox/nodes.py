"""Starts a real node: containerd, a kubelet and kube-proxy, in namespaces and cgroups of their own."""

import json
import resource
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hack import host, paths
from hack.sandbox import cgroups, chroot, network, pki
from hack.sandbox.components import ControlPlaneComponents
from hack.sandbox.machines import Machine
from hack.sandbox.workspace import Workspace

# Arguments: cgroups to join, `--`, and a command. A cgroup namespace is rooted where its process already is.
_JOIN_CGROUPS = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'


@dataclass(frozen=True)
class Node:
    """The name, addresses and folder of a node."""

    name: str
    index: int
    folder: Path

    @property
    def address(self) -> str:
        return network.node_address(self.index)

    @property
    def pod_subnet(self) -> str:
        return network.pod_subnet(self.index)

    @property
    def image_store(self) -> Path:
        return self.folder / "lib" / "containerd"


def start(
    workspace: Workspace, components: ControlPlaneComponents, hub: Path, node: Node, all_nodes: Sequence[Node]
) -> Machine:
    """Start the node, and return without waiting for it to be ready."""
    kubelet = components.authority.issue(
        node.name, f"CN=system:node:{node.name},O=system:nodes", [node.address]
    )
    proxy = components.authority.issue(f"{node.name}-proxy", "CN=system:kube-proxy")
    _write(node.folder / "etc/kubelet.json", _kubelet_config(kubelet, components.authority))
    _write(node.folder / "etc/kube-proxy.json", _proxy_config(node, components.kubeconfig(proxy)))
    _write(node.folder / "etc/cni/pods.conflist", _cni_config(node))

    groups = cgroups.create(workspace.name, node.name)
    environment: dict[str, str | Path] = {
        "NAME": node.name,
        "LOGS": workspace.logs,
        "KUBELET_KUBECONFIG": components.kubeconfig(kubelet),
        "CGROUP_VERSION": "2" if host.has_only_cgroup_v2() else "1",
        "HIERARCHIES": " ".join(group.relative_to(host.CGROUPS).parts[0] for group in groups),
        "ADDRESS": node.address,
        "SERVICES": network.SERVICES,
        "POD_SUBNET": node.pod_subnet,
        "PEER_ROUTES": " ".join(f"{peer.pod_subnet}={peer.address}" for peer in all_nodes if peer != node),
    }
    namespaces = ["--net", "--uts", "--ipc", "--cgroup"]
    command = chroot.command("node.sh", environment, _mounts(workspace, hub, node), namespaces)
    return Machine(workspace, node.name, ["sh", "-ec", _JOIN_CGROUPS, "sh", *groups, "--", *command])


def _mounts(workspace: Workspace, hub: Path, node: Node) -> list[chroot.Mount]:
    pod_logs = workspace.logs / f"{node.name}-pods"
    pod_logs.mkdir()
    return [
        chroot.Mount(node.folder / "etc", "/etc/node"),
        chroot.Mount(node.folder / "lib", "/var/lib", "rw"),
        chroot.Mount(pod_logs, "/var/log/pods", "rw"),
        chroot.Mount(hub, "/run/hub"),
        chroot.Mount(paths.VENV, paths.VENV),
        chroot.Mount(paths.hub_cache(), paths.hub_cache()),
    ]


def _write(path: Path, config: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(config, indent=2))


def _kubelet_config(identity: pki.Identity, authority: pki.Authority) -> object:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(authority.certificate)}},
        "tlsCertFile": str(identity.certificate),
        "tlsPrivateKeyFile": str(identity.key),
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [network.HUB],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        # Do not change the host's settings.
        "protectKernelDefaults": True,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        # The disk is the host's: however full it is, evict nothing, and keep images that cannot be pulled.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    }


def _proxy_config(node: Node, kubeconfig: Path) -> object:
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig)},
        "bindAddress": node.address,
        "mode": "iptables",
        "iptables": {"minSyncPeriod": "100ms"},
        "clusterCIDR": network.PODS,
        # Do not change the host's settings.
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }


def _cni_config(node: Node) -> object:
    bridge = {
        "type": "bridge",
        "isDefaultGateway": True,
        "hairpinMode": True,
        "ipam": {"type": "host-local", "ranges": [[{"subnet": node.pod_subnet}]]},
    }
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
