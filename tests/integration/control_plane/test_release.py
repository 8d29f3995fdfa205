"""Installs and upgrades the packaged chart, on its own control plane. The hook runs as a process."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hack import sandbox
from tests.integration.upgrade import release
from tests.support import kube
from tests.support.control_plane import releases
from tests.support.kube import name, uid
from tests.support.objects import pipeline

pytestmark = pytest.mark.control_plane

RELEASE = "app.kubernetes.io/name=omnistage"
JOB = "omnistage-crd-upgrade"


@pytest.fixture
def home():
    with sandbox.control_plane() as cluster, kube.connect(cluster) as http:
        yield kube.Namespace(cluster, http, "omnistage", patience=60)


def helm(home, verb, *words, check=True):
    return home.cluster.helm(verb, "omnistage", *words, "--namespace=omnistage", check=check)


def upgrade(home, chart, hook, *flags):
    """`hook` is given the Job's pod, which the restricted standard has admitted, while Helm waits."""
    with ThreadPoolExecutor() as pool:
        result = pool.submit(helm, home, "upgrade", chart, "--timeout=60s", *flags, check=False)
        home.until(lambda: home.list("pods", f"job-name={JOB}") or result.done())
        assert not result.done(), result.result().stderr
        hook(*home.list("pods", f"job-name={JOB}"))
        return result.result()


def run_container(home, pod, folder, **more_files):
    """With the pod's own command, files and account."""
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    mounts = {mount["mountPath"]: folder / mount["name"] for mount in container["volumeMounts"]}
    files, account = mounts.values()
    for path in (files, account):
        path.mkdir(parents=True)
    (config,) = (
        body for body in home.list("configmaps") if name(body) == spec["volumes"][0]["configMap"]["name"]
    )
    for file, text in (config["data"] | more_files).items():
        (files / file).write_text(text)
    (account / "token").write_text(home.kubectl("create", "token", spec["serviceAccountName"]))
    server = json.loads(home.cluster.kubeconfig.read_text())["clusters"][0]["cluster"]
    shutil.copy(server["certificate-authority"], account / "ca.crt")
    _, *words = container["command"]
    for path, local in mounts.items():
        words = [str(local) + word.removeprefix(path) if word.startswith(path) else word for word in words]
    url = home.http.base_url
    env = os.environ | {"KUBERNETES_SERVICE_HOST": url.host, "KUBERNETES_SERVICE_PORT": str(url.port)}
    # With no site-packages, so that it cannot lean on Omnistage.
    return subprocess.run([sys.executable, "-I", "-S", *words], env=env, capture_output=True, text=True)


def test_the_first_release_is_upgraded_rolled_back_and_removed_and_keeps_its_pipeline(home, tmp_path):
    cluster, chart = home.cluster, releases.packaged(home.cluster, tmp_path)
    helm(
        home,
        "install",
        release.chart(),
        "--set=images.omnistage=earlier",
        "--set=images.pullSecrets={key}",
    )
    home.apply(pipeline())

    def identities():
        return [uid(body) for body in (*releases.crds(cluster), *home.list("omnipipelines"))]

    def hooks(*flags):
        planned = helm(home, "upgrade", chart, "--dry-run=server", "--output=json", *flags)
        return json.loads(planned.stdout).get("hooks")

    def fail(pod):
        other = releases.crds(cluster)[1]
        other["metadata"] = {"name": "alien.omnistage.io"}
        refused = run_container(
            home, pod, tmp_path / "other", **{"alien.omnistage.io.yaml": json.dumps(other)}
        )
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "rejected the CRD alien.omnistage.io" in refused.stderr
        assert "forbidden" in refused.stderr
        home.kubectl("patch", f"job/{JOB}", "--patch", json.dumps({"spec": {"activeDeadlineSeconds": 1}}))

    def succeed(pod):
        spec = pod["spec"]
        assert (spec["containers"][0]["image"], spec["imagePullSecrets"]) == ("earlier", [{"name": "key"}])
        # Or the first release's operator would take it for a replica that knows no Lease, and not lead.
        assert pod not in home.list("pods", "app.kubernetes.io/component=operator")
        ran = run_container(home, pod, tmp_path / "own")
        assert ran.returncode == 0, ran.stderr
        done = json.dumps({"status": {"phase": "Succeeded"}})
        home.kubectl("patch", "pod", name(pod), "--subresource=status", "--patch", done)

    before, installed = identities(), home.list("configmaps", RELEASE)
    assert installed
    assert not hooks("--set=crds.upgrade=false")

    failed = upgrade(home, chart, fail)
    assert failed.returncode
    assert JOB in failed.stderr
    assert (releases.are_current(cluster), releases.hook_objects(cluster)) == (False, [f"job.batch/{JOB}"])
    assert home.list("configmaps", RELEASE) == installed

    upgraded = upgrade(home, chart, succeed, "--reuse-values")
    assert upgraded.returncode == 0, upgraded.stderr
    assert (releases.are_current(cluster), releases.hook_objects(cluster)) == (True, [])
    assert not hooks()
    home.kubectl("patch", "omnipipeline/demo", "--type=merge", "--patch", json.dumps(releases.NEW_FIELD))

    helm(home, "rollback", "1")
    helm(home, "uninstall")
    assert (identities(), releases.are_current(cluster), home.list("deployments")) == (before, True, [])
    assert (
        home.list("omnipipelines")[0]["spec"]["rollout"].items()
        >= releases.NEW_FIELD["spec"]["rollout"].items()
    )
    roles = cluster.kubectl("get", "clusterroles,clusterrolebindings", "--output=name").stdout.split()
    assert [role.partition("/")[2] for role in roles if "omnistage" in role] == ["omnistage-gateway"]

    helm(home, "install", chart, "--timeout=60s")
    assert (identities(), len(home.list("deployments"))) == (before, 1)
