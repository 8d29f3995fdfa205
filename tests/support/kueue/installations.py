"""Kueue on a real control plane: a double by default, or Kueue itself if OMNISTAGE_KUEUE is set.

That variable names a checkout of Kueue, with its manager built as bin/manager. Both kinds serve the pod
webhook on the loopback, for namespaces with the label `kueue`.
"""

import base64
import contextlib
import http.server
import json
import os
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path

import httpx

from omnistage_operator import kube, names
from tests.support.kueue import fake_admission, queues

ROOT = f"/apis/{queues.API_VERSION}"
_PLURALS = {
    "AdmissionCheck": "admissionchecks",
    "ClusterQueue": "clusterqueues",
    "LocalQueue": "localqueues",
    "ResourceFlavor": "resourceflavors",
    "Topology": "topologies",
    "Workload": "workloads",
}


def for_cluster(cluster, client, folder):
    checkout = os.environ.get("OMNISTAGE_KUEUE")
    return RealKueue(cluster, client, folder, Path(checkout)) if checkout else FakeKueue(cluster, client)


class _Installation:
    """Subclasses have `start(knows_omnistage)` and `stop()`. The flag stands for `externalFrameworks`."""

    validates = False
    """Whether it has a webhook that validates Workloads."""

    def __init__(self, cluster, client):
        self._cluster = cluster
        self._client = client
        self._identity = cluster.components.authority.issue("kueue", "CN=kueue", ["127.0.0.1"])
        self._port = _free_port()
        self._is_installed = False

    def install(self):
        if self._is_installed:
            return
        self._is_installed = True
        self._cluster.kubectl("apply", "--server-side", "--filename=-", input=self._crds())
        self._cluster.kubectl("wait", "--for=condition=Established", "--timeout=60s", "crd", "--all")
        self.start()
        pods = self._webhook("/mutate--v1-pod", "", "pods", ["CREATE"])
        workloads = self._webhook(
            f"/validate-kueue-x-k8s-io-{names.KUEUE_VERSION}-workload",
            names.KUEUE,
            "workloads/*",
            ["CREATE", "UPDATE"],
        )
        for kind, webhook in {"Mutating": pods, "Validating": self.validates and workloads}.items():
            body = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"{kind}WebhookConfiguration"}
            body |= {"metadata": {"name": "kueue"}, "webhooks": [webhook] if webhook else []}
            self._cluster.kubectl("apply", "--filename=-", input=json.dumps(body))

    def uninstall(self):
        if not self._is_installed:
            return
        self._is_installed = False
        self._cluster.kubectl(
            "delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "kueue"
        )
        self.stop()
        self._cluster.kubectl("delete", "--timeout=60s", "--filename=-", input=self._crds())

    def _webhook(self, path, group, resource, operations):
        authority = base64.b64encode(self._cluster.components.authority.certificate.read_bytes()).decode()
        return {
            "name": "webhook.kueue.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{self._port}{path}", "caBundle": authority},
            "namespaceSelector": {"matchExpressions": [{"key": "kueue", "operator": "Exists"}]},
            "rules": [
                {
                    "apiGroups": [group],
                    "apiVersions": ["*"],
                    "resources": [resource],
                    "operations": operations,
                }
            ],
        }


class RealKueue(_Installation):
    """Kueue's manager as a process, with its own CRDs."""

    validates = True

    def __init__(self, cluster, client, folder, checkout):
        super().__init__(cluster, client)
        self._folder = folder
        self._checkout = checkout
        (folder / "tls.crt").write_bytes(self._identity.certificate.read_bytes())
        (folder / "tls.key").write_bytes(self._identity.key.read_bytes())

    def start(self, knows_omnistage=True):
        health = f"127.0.0.1:{_free_port()}"
        external = ["OmniStage.v1alpha1.omnistage.io"] if knows_omnistage else []
        config = {
            "apiVersion": f"config.{queues.API_VERSION}",
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": health},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": "127.0.0.1", "port": self._port, "certDir": str(self._folder)},
            "leaderElection": {"leaderElect": False},
            "internalCertManagement": {"enable": False},
            "featureGates": {"VisibilityOnDemand": False},
            "integrations": {"frameworks": ["pod"], "externalFrameworks": external},
        }
        (self._folder / "config.json").write_text(json.dumps(config))
        # The manager reads a certificate from a fixed path, so it gets an /etc of its own.
        script = (
            "mount -t tmpfs tmpfs /etc && mkdir -p /etc/kueue/metrics && "
            'ln -s "$1" /etc/kueue/metrics/certs && '
            'exec "$0" --config="$1/config.json" --zap-log-level=2'
        )
        command = ["unshare", "--mount", "--map-root-user", "sh", "-c", script]
        with (self._cluster.logs / "kueue.log").open("a") as log:
            self._process = subprocess.Popen(
                [*command, self._checkout / "bin" / "manager", self._folder],
                env=os.environ | {"KUBECONFIG": str(self._cluster.kubeconfig)},
                stderr=log,
            )
        while True:
            assert self._process.poll() is None, f"Kueue has exited. See {log.name}."
            with contextlib.suppress(httpx.HTTPError):
                httpx.get(f"http://{health}/readyz", trust_env=False).raise_for_status()
                return
            time.sleep(0.2)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _crds(self):
        return "\n".join(
            path.read_text() for path in sorted(self._checkout.glob("config/components/crd/bases/*"))
        )


class FakeKueue(_Installation):
    """`fake_admission` in a thread, with CRDs that accept any fields. It never ungates a pod."""

    def start(self, knows_omnistage=True):
        self._knows_omnistage = knows_omnistage
        self._stopping = threading.Event()
        self._server = _webhook_server(self._port, self._identity, self._gates)
        self._threads = [
            threading.Thread(target=run, daemon=True) for run in (self._admit, self._server.serve_forever)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self):
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()
        for thread in self._threads:
            thread.join()

    def _admit(self):
        while not self._stopping.wait(0.2):
            while changed := fake_admission.next_change(self._objects()):
                path = "{}/namespaces/{namespace}/workloads/{name}/status".format(ROOT, **changed["metadata"])
                self._client.put(path, json=changed)

    def _objects(self):
        # Workloads are listed first, because the objects that they need are created before them.
        kinds = ("Workload", "LocalQueue", "ClusterQueue", "ResourceFlavor")
        paths = {kind: f"{ROOT}/{_PLURALS[kind]}" for kind in kinds} | {"Node": "/api/v1/nodes"}
        lists = {kind: self._client.get(path).json()["items"] for kind, path in paths.items()}
        return [body | {"kind": kind} for kind, bodies in lists.items() for body in bodies]

    def _gates(self, pod, namespace):
        owner = kube.controller_reference(pod)
        if self._knows_omnistage and owner.get("kind") == "OmniStage":
            path = f"/apis/{owner['apiVersion']}/namespaces/{namespace}/omnistages/{owner['name']}"
            if kube.label(self._client.get(path).json(), names.QUEUE):
                return False
        return self._client.get(f"{ROOT}/namespaces/{namespace}/localqueues/default").is_success

    def _crds(self):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": names.KUEUE_VERSION, "served": True, "storage": True, "schema": schema}
        crds = []
        for kind, plural in _PLURALS.items():
            spec = {
                "group": names.KUEUE,
                "names": {"kind": kind, "plural": plural},
                "scope": "Namespaced" if kind in ("LocalQueue", "Workload") else "Cluster",
                "versions": [version | {"subresources": {"status": {}}}],
            }
            header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
            crds.append(header | {"metadata": {"name": f"{plural}.{names.KUEUE}"}, "spec": spec})
        return "\n".join(map(json.dumps, crds))


def _webhook_server(port, identity, gates):
    gate = [{"op": "add", "path": "/spec/schedulingGates", "value": [{"name": f"{names.KUEUE}/admission"}]}]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            response = {"uid": request["uid"], "allowed": True}
            if gates(request["object"], request["namespace"]):
                response |= {
                    "patchType": "JSONPatch",
                    "patch": base64.b64encode(json.dumps(gate).encode()).decode(),
                }
            body = json.dumps(review | {"response": response}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.certificate, identity.key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    return server


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
