"""Real nodes, with Omnistage installed by Helm: the operator runs from its image, as its service account."""

import contextlib
import itertools

import pytest

from hack import sandbox
from tests.support import kube, readme

_numbers = itertools.count()


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with sandbox.cluster() as cluster:
        cluster.kubectl("create", "namespace", "omnistage")
        cluster.kubectl("label", "namespace/omnistage", "pod-security.kubernetes.io/enforce=restricted")
        folder = readme.checkout(tmp_path_factory.mktemp("checkout"))
        (folder / "values.yaml").symlink_to(cluster.helm_values)
        readme.run("helm install", folder, KUBECONFIG=cluster.kubeconfig)
        cluster.kubectl("rollout", "status", "deployment", "--namespace=omnistage", "--timeout=5m")
        yield cluster
        logs = list(cluster.logs.glob("*-pods/omnistage_*/operator/*.log"))
        assert logs
        assert [log for log in logs if "Traceback" in log.read_text()] == []


@pytest.fixture
def space(cluster):
    with _namespace(cluster) as space:
        yield space


@pytest.fixture(scope="module")
def shared_space(cluster):
    with _namespace(cluster) as space:
        yield space


@contextlib.contextmanager
def _namespace(cluster):
    with kube.connect(cluster) as http:
        # The sandbox's stage pods mount the host's engines, which no stricter standard allows.
        space = kube.Namespace(cluster, http, f"test-{next(_numbers)}", patience=180, security="privileged")
        yield space
        space.clear()
