"""A real control plane with the chart installed, and the operator as a process with the chart's account."""

import itertools
import json
import os
import re
import subprocess
import sys

import pytest

from hack import sandbox
from tests import kube
from tests.cluster.kubelet import Kubelets
from tests.objects import CHART

IMAGES = {platform: f"example.test/runtime:{platform}" for platform in ("cuda", "npu", "xpu", "cpu")}
_numbers = itertools.count()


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


@pytest.fixture(scope="module")
def cluster():
    with sandbox.control_plane() as cluster:
        images = [f"--set=images.runtime.{platform}={image}" for platform, image in IMAGES.items()]
        # The operator's own pod would take room on the tests' nodes.
        nowhere = "--set=operator.nodeSelector.run=never"
        cluster.helm("install", "omnistage", CHART, "-n", "omnistage", "--create-namespace", nowhere, *images)
        yield cluster


@pytest.fixture(scope="module")
def http(cluster):
    with kube.connect(cluster) as http:
        yield http


@pytest.fixture(scope="module")
def operator(cluster, tmp_path_factory):
    operator = Operator(cluster, tmp_path_factory.mktemp("operator"))
    operator.start()
    yield operator
    operator.process.terminate()
    assert operator.process.wait(30) == 0
    assert not re.search(r'Traceback|User ".*" cannot|cannot set', operator.log.read_text())


@pytest.fixture
def kubelets(http):
    kubelets = Kubelets(http)
    kubelets.start()
    yield kubelets
    kubelets.stop()


@pytest.fixture
def space(cluster, http, operator, kubelets):
    space = kube.Namespace(cluster, http, f"test-{next(_numbers)}", patience=90)
    yield space
    space.clear()
    http.delete("/api/v1/nodes").raise_for_status()


@pytest.fixture
def add_nodes(http):
    def add(*nodes):
        for node in nodes:
            http.post("/api/v1/nodes", json=node).raise_for_status()
            # Admission taints a new node as not ready, and here no controller removes that.
            taints = {"spec": {"taints": node["spec"].get("taints", [])}}
            headers = {"Content-Type": "application/merge-patch+json"}
            http.patch(f"/api/v1/nodes/{kube.name(node)}", json=taints, headers=headers).raise_for_status()

    return add
