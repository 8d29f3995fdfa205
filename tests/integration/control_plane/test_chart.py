"""The chart's values, as Helm itself checks them."""

import json
from collections import defaultdict

import pytest
import yaml

from hack import paths, sandbox
from omnistage_operator import devices, settings
from tests.support.objects import CHART

pytestmark = pytest.mark.control_plane

NO_CLUSTER = sandbox.Cluster(paths.BUILD / "no-kubeconfig")


def template(values):
    return NO_CLUSTER.helm("template", CHART, "--values=-", input=json.dumps(values), check=False)


def operator_objects(values):
    """By kind."""
    rendered = yaml.safe_load_all(template(values).stdout)
    return {body["kind"]: body for body in rendered if body["metadata"]["name"] == "omnistage-operator"}


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": "mine"}, "'image' not allowed"),
        ({"images": {"runtime": {"gpu": "mine"}}}, "'gpu' not allowed"),
        ({"images": {"runtime": {"npu": None}}}, "npu"),
        ({"images": {"omnistage": ""}}, "/images/omnistage"),
        ({"stagePodTemplate": {"tolerations": []}}, "'tolerations' not allowed"),
        ({"platformPodTemplates": {"nvidia": {}}}, "nvidia"),
        ({"platformPodTemplates": {"cuda": {"runtimeClassName": "x"}}}, "'runtimeClassName' not allowed"),
        ({"accelerators": {"nvidia": {}}}, "'nvidia' not allowed"),
        ({"accelerators": {"cuda": {"products": {"A40": {"vram": "48Gi"}}}}}, "'vram' not allowed"),
        ({"accelerators": {"cuda": {"products": {"A40": {"memory": "48GB"}}}}}, "/products/A40/memory"),
        ({"accelerators": {"npu": {"architectures": []}}}, "/npu/architectures"),
        ({"namespaces": ["team-*"]}, "/namespaces/0"),
        ({"networkPolicies": {"scrapers": [{"namespace": "monitoring"}]}}, "'namespace' not allowed"),
    ],
)
def test_a_mistaken_value_is_refused(values, words):
    result = template(values)
    assert result.returncode
    assert words in result.stderr


def test_values_reach_the_operator_and_its_pod_unchanged():
    pod = {"metadata": {"annotations": {"note": 'say "{{ é }}"\n<b>'}}, "spec": {"priority": 2_000_000}}
    values = {"images": {"runtime": {"npu": ""}, "pullSecrets": ["007"]}, "stagePodTemplate": pod}
    values["platformPodTemplates"] = {"cuda": {"spec": {"runtimeClassName": "nvidia"}}}
    tolerations = [{"operator": "Exists"}]
    objects = operator_objects(values | {"operator": {"tolerations": tolerations}})
    given = settings.load(objects["ConfigMap"]["data"]["settings.json"].encode())
    assert given == settings.Settings.model_validate(values)
    spec = objects["Deployment"]["spec"]["template"]["spec"]
    assert (spec["imagePullSecrets"], spec["tolerations"]) == ([{"name": "007"}], tolerations)


def test_values_that_are_missing_give_two_replicas_and_the_defaults():
    gone = {"namespaces": None, "networkPolicies": None, "operator": {"replicas": None, "leaseSeconds": None}}
    gone["platformPodTemplates"] = None
    gone["operator"] |= dict.fromkeys(("podLabels", "podAnnotations", "securityContext"))
    objects = operator_objects(gone)
    assert objects["Deployment"]["spec"]["replicas"] == 2
    assert settings.load(objects["ConfigMap"]["data"]["settings.json"].encode()) == settings.Settings()


def test_the_operator_s_pods_take_labels_and_annotations_and_keep_their_own():
    labels = {"sidecar.istio.io/inject": "true", "app.kubernetes.io/name": "other"}
    given = {"operator": {"podLabels": labels, "podAnnotations": {"note": "1"}}}
    spec = operator_objects(given)["Deployment"]["spec"]
    metadata = spec["template"]["metadata"]
    assert metadata["labels"].items() >= (labels | spec["selector"]["matchLabels"]).items()
    assert metadata["annotations"].keys() == {"note", "omnistage.io/values"}


@pytest.mark.parametrize("values", [{}, {"operator": {"resources": None}}])
def test_the_chart_s_pods_name_no_user_or_group_and_have_requests(values):
    rendered = NO_CLUSTER.helm("template", CHART, "--is-upgrade", "--values=-", input=json.dumps(values))
    workloads = [body for body in yaml.safe_load_all(rendered.stdout) if "template" in body.get("spec", {})]
    assert {body["kind"] for body in workloads} == {"Deployment", "Job"}
    for spec in (body["spec"]["template"]["spec"] for body in workloads):
        assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        assert spec["containers"][0]["resources"]["requests"].keys() == {"cpu", "memory"}


def rights(values):
    """The operator's verbs and resources, by namespace. Those that hold everywhere are under None."""
    found = defaultdict(set)
    for body in yaml.safe_load_all(template(values).stdout):
        if body["kind"] in ("Role", "ClusterRole") and body["metadata"]["name"] == "omnistage-operator":
            found[body["metadata"].get("namespace")] |= {
                (verb, kind) for rule in body["rules"] for verb in rule["verbs"] for kind in rule["resources"]
            }
    return found


def test_naming_namespaces_moves_every_write_there_and_loses_no_right():
    limited = rights({"namespaces": ["a", "b"]})
    assert limited["a"] == limited["b"] == rights({})[None] - limited[None]
    assert {verb for verb, _ in limited[None]} == {"get", "list", "watch"}
    # A deleted namespace takes its Role along, and the operator must still learn that its pipelines went.
    assert ("get", "omnipipelines") in limited[None]


def test_the_operator_s_pod_meets_the_restricted_standard(cluster):
    level = "pod-security.kubernetes.io/enforce=restricted"
    assert json.loads(cluster.kubectl("get", "pods", "-n", "omnistage", "-ojson").stdout)["items"]
    assert not cluster.kubectl("label", "--dry-run=server", "namespace/omnistage", level).stderr


def test_the_operator_receives_any_row_that_the_built_in_table_has():
    rows = settings.Settings().table.model_dump(mode="json", exclude_defaults=True)
    rows["cuda"]["architectures"] = ["arm64"]
    config = operator_objects({"accelerators": rows})["ConfigMap"]
    given = settings.load(config["data"]["settings.json"].encode())
    assert given.accelerators == devices.DeviceTable.model_validate(rows)
    assert devices.architectures("cuda", given.table) == ("arm64",)
