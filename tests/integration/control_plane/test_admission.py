"""Pods that are built for a LimitRange or a quota, checked by the API server's own admission."""

import itertools

import pytest

from tests.support import kube
from tests.support.admission import limit_range, resource_quota
from tests.support.objects import GPU, cells, node
from tests.support.operator.simulated_cluster import plan

pytestmark = pytest.mark.control_plane

_numbers = itertools.count()
RULES = {
    "small defaults": limit_range(default={"cpu": "200m", "memory": "512Mi", "ephemeral-storage": "1Gi"}),
    "bounds": limit_range(min={"cpu": "1500m"}, max={"cpu": "3", "memory": "1500M"}),
    "ratio": limit_range(maxLimitRequestRatio={"cpu": "1500m", "memory": "1333m"}),
    "pod": limit_range(type="Pod", min={"cpu": "1"}, max={"memory": "3Gi", "ephemeral-storage": "9Gi"}),
    "quota": resource_quota({"limits.cpu": "100", "limits.memory": "1Ti", "requests.cpu": "100"}),
}


@pytest.mark.parametrize("name", RULES)
def test_the_api_server_admits_the_pods_and_adds_nothing_to_their_resources(cluster, http, name):
    space = kube.Namespace(cluster, http, f"admission-{next(_numbers)}", patience=90)
    space.apply(RULES[name])
    space.until(lambda: all(quota["status"].get("used") for quota in space.list("resourcequotas")))
    result = plan(cells(), node("a", {GPU: 2, "ephemeral-storage": "1Ti"}), RULES[name])
    (gateway,) = (body["spec"]["template"] for body in result.objects if body["kind"] == "Deployment")
    for pod in (gateway, *(planned.body for planned in result.pods)):
        spec = pod["spec"] | {"serviceAccountName": "default"}
        path = f"/api/v1/namespaces/{space.name}/pods?dryRun=All"
        response = http.post(path, json={"metadata": {"name": "trial"}, "spec": spec})
        assert response.is_success, response.text
        stored = response.json()
        assert "kubernetes.io/limit-ranger" not in stored["metadata"].get("annotations", {})
        assert stored["status"]["qosClass"] != "BestEffort"
