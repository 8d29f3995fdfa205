"""A real control plane with the chart installed, and the operator as a process with the chart's account."""

import itertools
import re

import pytest

from hack import sandbox
from tests.support import kube
from tests.support.control_plane import installation
from tests.support.control_plane.kubelet import Kubelets

_numbers = itertools.count()


@pytest.fixture(scope="package")
def cluster():
    with sandbox.control_plane() as cluster:
        installation.install(cluster)
        yield cluster


@pytest.fixture(scope="package")
def http(cluster):
    with kube.connect(cluster) as http:
        yield http


@pytest.fixture(scope="package")
def operator(cluster, tmp_path_factory):
    operator = installation.Operator(cluster, tmp_path_factory.mktemp("operator"))
    operator.start()
    yield operator
    operator.stop()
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
    for path in ("/api/v1/nodes", "/apis/resource.k8s.io/v1/resourceslices"):
        http.delete(path).raise_for_status()


@pytest.fixture
def add_nodes(http):
    def add(*nodes):
        for node in nodes:
            installation.add_node(http, node)

    return add
