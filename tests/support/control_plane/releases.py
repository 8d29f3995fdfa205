"""The chart as users get it, and what an upgrade does to its CRDs."""

import json

from tests.support.objects import CHART

CRDS = ("crd/omnipipelines.omnistage.io", "crd/omnistages.omnistage.io")
# The first release's CRD lacks it.
NEW_FIELD = {"spec": {"rollout": {"nodeDrainTimeoutSeconds": 60}}}


def packaged(cluster, folder):
    cluster.helm("package", CHART, "--destination", folder)
    (archive,) = folder.glob("omnistage-*.tgz")
    return archive


def crds(cluster):
    return json.loads(cluster.kubectl("get", *CRDS, "--output=json").stdout)["items"]


def are_current(cluster):
    pipelines, _ = crds(cluster)
    return NEW_FIELD["spec"]["rollout"].keys() <= _spec_fields(pipelines)["rollout"]["properties"].keys()


def hook_objects(cluster):
    kinds = "jobs,configmaps,serviceaccounts,clusterroles,clusterrolebindings"
    selector = "--selector=app.kubernetes.io/component=crd-upgrade"
    return cluster.kubectl("get", kinds, selector, "--namespace=omnistage", "--output=name").stdout.split()


def _spec_fields(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
