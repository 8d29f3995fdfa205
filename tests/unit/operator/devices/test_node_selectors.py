"""Node selector terms for a node that does not exist yet, checked against nodes that do."""

import pytest

from omnistage_operator import devices
from tests.support.devices.fleet import GB, GI, NODES, TABLE

OPERATORS = {
    "In": lambda value, values: value in values,
    "NotIn": lambda value, values: value not in values,
    "Exists": lambda value, _: value is not None,
    "DoesNotExist": lambda value, _: value is None,
    "Gt": lambda value, values: (value or "").isdigit() and int(value) > int(values[0]),
}


def picked(terms):
    return {
        name
        for name, body in NODES.items()
        for term in terms
        if all(
            OPERATORS[rule["operator"]](body["metadata"]["labels"].get(rule["key"]), rule.get("values"))
            for rule in term["matchExpressions"]
        )
    }


@pytest.mark.parametrize(
    ("platform", "products", "memory", "nodes"),
    [
        ("cuda", ["h200", "H20"], 0, "h200 h20 eks"),
        ("cuda", ["A100"], 0, "a100-40 a100-80 gke karpenter aks aks-vague"),
        ("cuda", ["A100"], 80 * GB, "a100-80 aks"),
        ("cuda", ["L4", "no such card"], 24 * GI, "l4 renamed surplus karpenter-total"),
        ("cuda", [], 96 * GI, "h200 h20 gb200 unlisted-fp8 eks"),
        ("rocm", ["MI300X"], 0, "mi300x amd-named cpx-unsaid"),
        ("rocm", [], 200 * GI, "mi325x"),
        ("npu", ["910B"], 60 * GI, "910b3 910b4-1 vnpu"),
        ("npu", ["A3"], 0, "a3"),
        ("xpu", ["B60"], 0, "b60 b60-shared b60-and-integrated"),
    ],
)
def test_terms_pick_nodes_by_their_labels(platform, products, memory, nodes):
    assert picked(devices.product_terms(platform, products, memory, TABLE)) == set(nodes.split())


def test_the_clouds_terms_come_first():
    keys = [term["matchExpressions"][0]["key"] for term in devices.product_terms("cuda", ["T4"], 0, TABLE)]
    assert keys == [
        "cloud.google.com/gke-accelerator",
        "karpenter.k8s.aws/instance-gpu-name",
        "eks.amazonaws.com/instance-gpu-name",
        "node.kubernetes.io/instance-type",
        "karpenter.azure.com/sku-gpu-name",
        "nvidia.com/gpu.product",
    ]


def test_asking_for_nothing_needs_no_terms():
    assert devices.product_terms("musa", [], 0, TABLE) == []


@pytest.mark.parametrize(
    ("platform", "products", "memory", "words"),
    [
        ("cuda", ["H1000"], 0, "picks cuda H1000;"),
        ("cuda", ["L4"], 80 * GI, "picks cuda L4 of at least 80 GB;"),
        ("musa", [], 48 * GB, "picks musa devices of at least 48 GB;"),
    ],
)
def test_what_no_label_can_express_is_rejected(platform, products, memory, words):
    with pytest.raises(ValueError, match=words):
        devices.product_terms(platform, products, memory, TABLE)


@pytest.mark.parametrize(
    ("platform", "resource", "architectures"),
    [
        ("cuda", "nvidia.com/gpu", ("amd64", "arm64")),
        ("rocm", "amd.com/gpu", ("amd64",)),
        ("npu", "huawei.com/Ascend910", ("amd64", "arm64")),
        ("xpu", "gpu.intel.com/xe", ("amd64",)),
        ("musa", "mthreads.com/gpu", ("amd64",)),
        ("cpu", "", ("amd64", "arm64")),
    ],
)
def test_a_platforms_defaults(platform, resource, architectures):
    assert devices.default_resource(platform, TABLE) == resource
    assert devices.architectures(platform, TABLE) == architectures
