"""What Kubernetes' own view, edit and admin roles, and the chart's allow, according to the API server."""

import itertools

import pytest
import yaml

from tests.support import kube
from tests.support.observability import chart

pytestmark = pytest.mark.control_plane

WRITES = ("create", "update", "patch", "delete", "deletecollection")
KINDS = ("omnipipelines", "omnistages")
PARTS = ("omnipipelines/status", "omnistages/status", "omnistages/scale")
VIEW = {*itertools.product(("get", "list", "watch"), KINDS), *(("get", part) for part in PARTS)}
EDIT = VIEW | {(verb, "omnipipelines") for verb in WRITES}
EDIT |= {("update", "omnistages/scale"), ("patch", "omnistages/scale")}


def allowed(http, user, namespace):
    def review(verb, name):
        resource, _, part = name.partition("/")
        asked = {"group": "omnistage.io", "resource": resource, "subresource": part, "verb": verb}
        spec = {"user": user, "resourceAttributes": asked | {"namespace": namespace}}
        answer = http.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", json={"spec": spec})
        return answer.raise_for_status().json()["status"]["allowed"]

    every = itertools.product(("get", "list", "watch", *WRITES), (*KINDS, *PARTS, "omnipipelines/finalizers"))
    return {right for right in every if review(*right)}


@pytest.mark.parametrize(
    ("role", "rights"),
    [("view", VIEW), ("edit", EDIT), ("admin", EDIT), ("omnistage-view", VIEW), ("omnistage-edit", EDIT)],
)
def test_a_role_gives_these_rights_and_only_where_it_is_bound(cluster, http, role, rights):
    space = kube.Namespace(cluster, http, f"role-{role}", patience=30)
    space.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    space.until(lambda: allowed(http, role, space.name) >= rights)
    assert (allowed(http, role, space.name), allowed(http, role, "default")) == (rights, set())


def test_the_roles_can_be_kept_out_of_kubernetes_own():
    rendered = yaml.safe_dump(chart.render({"userRoles": {"aggregate": False}}))
    assert ("omnistage-edit" in rendered, "aggregate-to" in rendered) == (True, False)
