"""The chart on a control plane that has no real nodes, with the operator as a process under its account."""

import json
import os
import subprocess
import sys

from tests.support.objects import CHART

IMAGES = {platform: f"example.test/runtime:{platform}" for platform in ("cuda", "npu", "xpu", "cpu")}


def install(cluster, *flags):
    """Or upgrade."""
    images = [f"--set=images.runtime.{platform}={image}" for platform, image in IMAGES.items()]
    # The operator's own pod would take room on the nodes.
    nowhere = "--set=operator.nodeSelector.run=never"
    place = ("omnistage", CHART, "-n", "omnistage", "--create-namespace")
    cluster.helm("upgrade", "--install", "--reset-values", *place, nowhere, *images, *flags)


def add_node(http, node):
    http.post("/api/v1/nodes", json=node).raise_for_status()
    # Admission taints a new node as not ready, and here no controller removes that.
    taints = {"spec": {"taints": node["spec"].get("taints", [])}}
    headers = {"Content-Type": "application/merge-patch+json"}
    http.patch(f"/api/v1/nodes/{node['metadata']['name']}", json=taints, headers=headers).raise_for_status()


def settings(cluster):
    path = r"-ojsonpath={.data.settings\.json}"
    return cluster.kubectl("get", "configmap/omnistage-operator", "-n", "omnistage", path).stdout


class Operator:
    def __init__(self, cluster, folder, name="operator"):
        config = json.loads(cluster.kubeconfig.read_text())
        token = cluster.kubectl("create", "token", "omnistage-operator", "--namespace=omnistage").stdout
        config["users"][0]["user"] = {"token": token.strip()}
        self._cluster, self.process = cluster, None
        self.kubeconfig, self.values = folder / f"{name}.kubeconfig", folder / f"{name}.json"
        self.log = cluster.logs / f"{name}.log"
        self.kubeconfig.write_text(json.dumps(config))
        self.values.write_text(settings(cluster))

    def start(self, *flags):
        if self.process and self.process.poll():
            # The one before was killed, and its term need not be waited out.
            self._cluster.kubectl("delete", "lease/omnistage-operator", "-n", "omnistage", check=False)
        flags = [f"--values={self.values}", "--lease-namespace=omnistage", *flags]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "omnistage", "operator", *flags],
                env=os.environ | {"KUBECONFIG": str(self.kubeconfig)},
                stderr=log,
            )

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0
