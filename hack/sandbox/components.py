"""Starts the control plane's components, on the host's loopback or on the nodes' private network."""

import contextlib
import socket
from collections.abc import Iterator
from pathlib import Path

from hack import paths
from hack.sandbox import network, pki
from hack.sandbox.client import Cluster
from hack.sandbox.workspace import Workspace

COREFILE = """\
cluster.local in-addr.arpa {{
    bind {address}
    errors
    kubernetes {{
        kubeconfig {kubeconfig} sandbox
    }}
}}
"""


class ControlPlaneComponents:
    """The processes of one control plane: etcd, the API server, the controllers, the scheduler and DNS.

    They run in the network namespace `namespace`. Without one there will be no nodes, and they listen on the
    host's loopback.
    """

    def __init__(self, workspace: Workspace, namespace: Path | None = None) -> None:
        self._workspace = workspace
        self._namespace = namespace
        self._etcd_port, self._peer_port, port = _free_ports(3)
        self.address = (network.HUB if namespace else "127.0.0.1", port)
        self.authority = pki.Authority(workspace.state / "pki")
        self._admin = self.authority.issue("admin", "CN=admin,O=system:masters")
        self._token_signer = self.authority.issue("tokens", "CN=service-account-tokens")
        names = ["127.0.0.1", network.HUB, network.API_SERVICE, "kubernetes.default.svc"]
        self._server = self.authority.issue("api", "CN=kube-apiserver", names)

    def start(self, port_on_host: int) -> Cluster:
        """Start all but DNS, and return an administrator's client once pods can be created."""
        client = Cluster(self.authority.kubeconfig(self._admin, f"https://127.0.0.1:{port_on_host}"))
        self._start_etcd()
        self._start_api_server()
        self._wait_for("the API server", client, "--raw=/readyz")
        self._start_controllers()
        self._wait_for("the controllers", client, "serviceaccount/default", "configmap/kube-root-ca.crt")
        return client

    @contextlib.contextmanager
    def outage(self, client: Cluster) -> Iterator[None]:
        """Kill the API server, and start it again afterwards. Its watches cannot be resumed."""
        self._workspace.kill("kube-apiserver")
        try:
            yield
        finally:
            self._start_api_server()
            self._wait_for("the API server", client, "--raw=/readyz")

    def start_dns(self, client: Cluster) -> None:
        resources = "endpoints,endpointslices.discovery.k8s.io,namespaces,pods,services"
        client.kubectl("create", "clusterrole", "coredns", "--verb=list,watch", f"--resource={resources}")
        client.kubectl("create", "clusterrolebinding", "coredns", "--clusterrole=coredns", "--user=coredns")
        corefile = self._workspace.state / "Corefile"
        kubeconfig = self.kubeconfig(self.authority.issue("coredns", "CN=coredns"))
        corefile.write_text(COREFILE.format(address=network.HUB, kubeconfig=kubeconfig))
        self._start("coredns", f"-conf={corefile}")

    def kubeconfig(self, identity: pki.Identity) -> Path:
        """Write a kubeconfig for a component, which reaches the API server with no relay."""
        host, port = self.address
        return self.authority.kubeconfig(identity, f"https://{host}:{port}")

    def _start_etcd(self) -> None:
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._start(
            "etcd",
            f"--data-dir={self._workspace.state / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )

    def _start_api_server(self) -> None:
        host, port = self.address
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--bind-address={host}",
            f"--advertise-address={host}",
            f"--secure-port={port}",
            # The `kubernetes` Service may not point at a loopback address.
            f"--endpoint-reconciler-type={'lease' if self._namespace else 'none'}",
            f"--service-cluster-ip-range={network.SERVICES}",
            f"--tls-cert-file={self._server.certificate}",
            f"--tls-private-key-file={self._server.key}",
            f"--client-ca-file={self.authority.certificate}",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._token_signer.certificate}",
            f"--service-account-signing-key-file={self._token_signer.key}",
            f"--kubelet-certificate-authority={self.authority.certificate}",
            f"--kubelet-client-certificate={self._admin.certificate}",
            f"--kubelet-client-key={self._admin.key}",
            "--kubelet-preferred-address-types=InternalIP",
        )

    def _start_controllers(self) -> None:
        self._start_controller("kube-scheduler")
        self._start_controller(
            "kube-controller-manager",
            # Without kubelets, the lifecycle controller would taint every Node and evict its pods.
            "--controllers=*" if self._namespace else "--controllers=*,-node-lifecycle-controller",
            "--use-service-account-credentials",
            f"--service-account-private-key-file={self._token_signer.key}",
            f"--root-ca-file={self.authority.certificate}",
            f"--flex-volume-plugin-dir={self._workspace.state / 'flex'}",
            "--kube-api-qps=200",
            "--kube-api-burst=300",
        )

    def _start_controller(self, program: str, *flags: str) -> None:
        kubeconfig = self.kubeconfig(self.authority.issue(program, f"CN=system:{program}"))
        self._start(program, f"--kubeconfig={kubeconfig}", "--secure-port=0", "--leader-elect=false", *flags)

    def _start(self, program: str, *flags: str) -> None:
        enter = ["nsenter", f"--net={self._namespace}"] if self._namespace else []
        self._workspace.start(program, [*enter, paths.BIN / program, *flags])

    def _wait_for(self, what: str, client: Cluster, *objects: str) -> None:
        self._workspace.wait_for(what, lambda: not client.kubectl("get", *objects, check=False).returncode)


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as sockets:
        return [
            sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(count)
        ]
