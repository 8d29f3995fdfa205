"""The chart on a control plane that has no real nodes, with the operator as a process under its account."""

import json
import os
import subprocess
import sys

from tests.objects import CHART

IMAGES = {platform: f"example.test/runtime:{platform}" for platform in ("cuda", "npu", "xpu", "cpu")}


def install(cluster):
    images = [f"--set=images.runtime.{platform}={image}" for platform, image in IMAGES.items()]
    # The operator's own pod would take room on the nodes.
    nowhere = "--set=operator.nodeSelector.run=never"
    cluster.helm("install", "omnistage", CHART, "-n", "omnistage", "--create-namespace", nowhere, *images)


def add_node(http, node):
    http.post("/api/v1/nodes", json=node).raise_for_status()
    # Admission taints a new node as not ready, and here no controller removes that.
    taints = {"spec": {"taints": node["spec"].get("taints", [])}}
    headers = {"Content-Type": "application/merge-patch+json"}
    http.patch(f"/api/v1/nodes/{node['metadata']['name']}", json=taints, headers=headers).raise_for_status()


class Operator:
    def __init__(self, cluster, folder):
        config = json.loads(cluster.kubeconfig.read_text())
        token = cluster.kubectl("create", "token", "omnistage-operator", "--namespace=omnistage").stdout
        config["users"][0]["user"] = {"token": token.strip()}
        self._folder, self.log = folder, cluster.logs / "operator.log"
        (folder / "kubeconfig").write_text(json.dumps(config))
        values = (
            "get",
            "configmap/omnistage-operator",
            "-n",
            "omnistage",
            r"-ojsonpath={.data.values\.json}",
        )
        (folder / "values.json").write_text(cluster.kubectl(*values).stdout)

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "omnistage", "operator", f"--values={self._folder}/values.json"],
                env=os.environ | {"KUBECONFIG": str(self._folder / "kubeconfig")},
                stderr=log,
            )
