"""How pod templates are merged, and which are rejected."""

import copy

import pytest

from omnistage_api.v1alpha1 import pod_templates
from tests.support.api import manifests


def merged(old, new):
    return pod_templates.merge({"spec": old}, {"spec": new})["spec"]


def test_maps_merge_by_key_and_null_changes_nothing():
    old = {"nodeSelector": {"a": "1", "b": "1"}, "hostIPC": False}
    new = {"nodeSelector": {"b": "2", "c": "2"}, "hostIPC": None}
    assert merged(old, new) == {"nodeSelector": {"a": "1", "b": "2", "c": "2"}, "hostIPC": False}


@pytest.mark.parametrize("field", ["containers", "initContainers"])
def test_containers_merge_by_name_and_keep_their_order(field):
    old = [{"name": "stage", "image": "a", "args": ["x", "y"]}]
    new = [{"name": "sidecar"}, {"name": "stage", "args": ["z"]}]
    assert merged({field: old}, {field: new})[field] == [
        {"name": "stage", "image": "a", "args": ["z"]},
        new[0],
    ]


@pytest.mark.parametrize(
    ("field", "key"),
    [("env", "name"), ("volumes", "name"), ("volumeMounts", "mountPath"), ("ports", "containerPort")],
)
def test_an_item_with_one_source_is_replaced_whole(field, key):
    old, new = [{key: "a", "old": 1}, {key: "b"}], [{key: "a", "new": 1}]
    assert merged({field: old}, {field: new})[field] == [{key: "a", "new": 1}, {key: "b"}]


@pytest.mark.parametrize("field", ["tolerations", "envFrom"])
def test_tolerations_and_sources_of_variables_add_up(field):
    assert merged({field: [{"a": 1}]}, {field: [{"b": 2}]})[field] == [{"a": 1}, {"b": 2}]
    assert merged({}, {field: [{"b": 2}]})[field] == [{"b": 2}]


def test_a_misplaced_list_is_left_for_the_api_server_to_validate():
    assert merged({}, {"env": ["A=1"], "ports": [{"port": 80}]}) == {"env": ["A=1"], "ports": [{"port": 80}]}
    assert merged({"env": 1, "envFrom": 1}, {"env": [], "envFrom": []}) == {"env": [], "envFrom": []}


def test_merging_changes_neither_side():
    pod = {"spec": {"containers": [{"name": "stage", "env": [{"name": "A"}]}], "tolerations": [{"key": "a"}]}}
    template = manifests.full()["spec"]["podTemplate"]
    before = copy.deepcopy((pod, template))
    pod_templates.merge(pod, template)
    assert (pod, template) == before


TERM = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0]"


@pytest.mark.parametrize(
    ("path", "value", "at", "remedy"),
    [
        ("spec.nodeName", "a", "", "use a nodeSelector"),
        ("tolerations", [], ".tolerations", "use one of: metadata, spec"),
        ("metadata.name", "a", ".metadata.name", "use one of: annotations, labels"),
        ("spec.containers[0]", {"image": "a"}, ".spec.containers[0].name", "is required"),
        ("spec.containers[0].env", {"A": "1"}, ".spec.containers[0].env", "should be a valid list"),
        ("spec.nodeSelector.pool", True, ".spec.nodeSelector.pool", "quote it"),
        ("spec.tolerations[0].value", True, ".spec.tolerations[0].value", "quote it"),
        (f"{TERM}.matchExpressions[0].values", ["big"], f".{TERM}.matchExpressions[0]", "one whole number"),
    ],
)
def test_what_omnistage_reads_is_checked(path, value, at, remedy):
    found = manifests.problems(manifests.full({f"spec.podTemplate.{path}": value}))
    assert remedy in found[f"spec.podTemplate{at}"]
