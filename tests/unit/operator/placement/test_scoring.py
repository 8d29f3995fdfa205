"""Which node and which devices placement prefers."""

import pytest

from tests.support.objects import GPU, gpus, node, pipeline
from tests.support.operator.simulated_cluster import nodes_of, plan
from tests.support.placement.scenarios import FLEET, MIXED, plan_one_stage, with_weights


@pytest.mark.parametrize(
    ("options", "node_name"),
    [
        ({}, "l4"),
        ({"entry": {"products": ["h200", "H100"]}}, "h200"),
        ({"entry": {"minMemory": "80Gi"}}, "h100"),
        ({"entry": {"minMemory": "96GB"}}, "h200"),
        ({"stages": with_weights("100GB")}, "h200"),
        ({"stages": with_weights("100GB"), "sizing": {0: {"tensor_parallel_size": 2}}}, "h100"),
    ],
)
def test_the_smallest_device_that_is_large_enough_is_chosen(options, node_name):
    assert nodes_of(plan_one_stage(*FLEET, **options)) == {"thinker": node_name}


def test_an_fp8_stage_prefers_devices_that_have_it_and_warns_of_those_that_do_not():
    cluster, fp8 = [gpus("a100", "A100", 1), gpus("h100", "H100", 8)], {0: {"quantization": "fp8"}}
    assert nodes_of(plan_one_stage(*cluster)) == {"thinker": "a100"}
    assert nodes_of(plan_one_stage(*cluster, sizing=fp8)) == {"thinker": "h100"}
    assert (
        "thinker asks for FP8, which the devices of a100 lack."
        in plan_one_stage(cluster[0], sizing=fp8).warnings
    )


def test_accelerators_are_used_in_the_order_given():
    result = plan(pipeline(count=3, on=["xpu", "cuda", "cpu"]), *MIXED)
    assert [(pod.platform, pod.devices) for pod in result.pods] == [("xpu", 1), ("cuda", 1), ("cpu", 0)]
    assert result.decisions[1] == (
        "relay takes 1 \N{MULTIPLICATION SIGN} cuda (unknown product) on gpu: "
        "it has the first listed accelerator with free capacity. On xpu: xpu has 0 free."
    )


def test_with_none_named_an_overlay_comes_before_other_platforms_which_warn():
    result = plan(pipeline(count=3, deploy={"platforms": {"xpu": {}}}), *MIXED)
    assert nodes_of(result) == {"thinker": "gpu", "relay": "xpu", "voice": "npu"}
    assert [warning for warning in result.warnings if "overlay" in warning] == [
        "voice runs on npu, for which spec.deploy has no overlay."
    ]


def test_a_cpu_stage_keeps_off_accelerator_nodes_unless_its_neighbour_is_there():
    assert nodes_of(plan(pipeline(count=1, sizing={0: {"devices": "cpu"}}), *MIXED)) == {"thinker": "plain"}
    assert nodes_of(plan(pipeline(sizing={0: {"devices": "cpu"}}), *MIXED)) == {
        "thinker": "gpu",
        "voice": "gpu",
    }


def test_adjacent_stages_share_a_node_before_bin_packing_decides():
    cluster = [node("large", {GPU: 8}), node("one", {GPU: 1}), node("two", {GPU: 2})]
    assert nodes_of(plan(pipeline(), *cluster)) == {"thinker": "two", "voice": "two"}
    assert nodes_of(plan(pipeline(count=1), *cluster)) == {"thinker": "one"}


def zoned(name, count, zone, clique=None):
    labels = {"topology.kubernetes.io/zone": zone} | ({f"{GPU}.clique": clique} if clique else {})
    return gpus(name, "H100", count, labels)


def test_stages_on_different_nodes_keep_to_one_nvlink_domain_and_else_one_zone():
    cluster = [zoned("a", 1, "x"), zoned("b", 1, "y"), zoned("c", 1, "y")]
    assert nodes_of(plan(pipeline(), *cluster)) == {"thinker": "b", "voice": "c"}
    linked = plan(pipeline(), *cluster, zoned("d", 1, "y", "rack.1"), zoned("e", 1, "y", "rack.1"))
    assert nodes_of(linked) == {"thinker": "d", "voice": "e"}
    assert "NVLink domain" in linked.decisions[1]


def test_spread_puts_replicas_in_different_zones_and_then_on_different_nodes():
    cluster = [zoned("a", 8, "x"), zoned("b", 8, "x"), zoned("c", 4, "y")]
    manifest = pipeline(count=1, sizing={0: {"num_replicas": 3}})
    assert [pod.node for pod in plan(manifest, *cluster).pods] == ["c", "c", "c"]
    manifest["spec"]["placement"]["strategy"] = "Spread"
    assert [pod.node for pod in plan(manifest, *cluster).pods] == ["a", "c", "b"]
