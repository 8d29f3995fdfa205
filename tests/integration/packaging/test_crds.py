"""`omnistage crds --apply` on a real API server, with no more rights than it asks for."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from hack import paths
from omnistage_api import crd

pytestmark = pytest.mark.control_plane

CRDS = {body["metadata"]["name"]: body for body in map(yaml.safe_load, crd.files().values())}
PIPELINES = "omnipipelines.omnistage.io"


@pytest.fixture(scope="module", autouse=True)
def accounts(plane):
    for account in ("upgrader", "nobody"):
        plane.kubectl("create", "serviceaccount", account)
    rights = ("--verb=create,get,patch", "--resource=customresourcedefinitions")
    plane.kubectl("create", "clusterrole", "crds", *rights, *(f"--resource-name={name}" for name in CRDS))
    plane.kubectl(
        "create", "clusterrolebinding", "crds", "--clusterrole=crds", "--serviceaccount=default:upgrader"
    )


@pytest.fixture
def apply(cluster, tmp_path):
    def apply(account="upgrader"):
        config = json.loads(cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", account).stdout.strip()}
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return subprocess.run(
            [sys.executable, "-m", "omnistage", "crds", "--apply"],
            env=os.environ | {"KUBECONFIG": str(tmp_path / "kubeconfig")},
            capture_output=True,
            text=True,
        )

    return apply


def altered():
    """The pipelines' CRD, with a schema that takes anything."""
    body = json.loads(json.dumps(CRDS[PIPELINES]))
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    body["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": anything}
    return body


def create(cluster, body):
    cluster.kubectl("apply", "--server-side", "--field-manager=helm", "-f-", input=json.dumps(body))
    cluster.kubectl("wait", "--for=condition=Established", "crd", body["metadata"]["name"])


def test_it_upgrades_what_another_manager_wrote_adds_what_is_missing_and_keeps_the_pipelines(cluster, apply):
    create(cluster, altered())
    cluster.kubectl("apply", "-f", paths.ROOT / "deploy/chat.yaml")

    result = apply()

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [f"{name} is established." for name in CRDS]
    stored = json.loads(cluster.kubectl("get", "crds", "-ojson").stdout)["items"]
    assert {crd["metadata"]["name"]: crd["spec"]["versions"] for crd in stored} == {
        name: body["spec"]["versions"] for name, body in CRDS.items()
    }
    assert cluster.kubectl("get", "omnipipelines,omnistages", "-oname").stdout.split() == [
        "omnipipeline.omnistage.io/chat"
    ]


@pytest.mark.slow
def test_an_account_without_the_rights_is_told_which(apply):
    result = apply("nobody")

    assert result.returncode == 1
    assert result.stderr.startswith(f"Cannot apply {PIPELINES}: ")
    assert "create, get and patch" in result.stderr


@pytest.mark.slow
def test_a_name_that_another_crd_holds_is_reported(cluster, apply):
    rival = altered()
    rival["metadata"]["name"] = "rivals.omnistage.io"
    rival["spec"]["names"] = {"kind": "Rival", "plural": "rivals", "shortNames": ["omni"]}
    create(cluster, rival)

    result = apply()

    assert result.returncode == 1
    assert 'Another CRD has one of its names: "omni" is already in use' in result.stderr
