"""How stages are grouped into pods: by each platform's overlay, by layout, and by claim."""

import json

import pytest

from omnistage_operator import names
from tests.support.objects import GPU, NPU, XPU, catalogued, dra_slice, gpus, node, pipeline
from tests.support.operator.simulated_cluster import Simulation, plan

SHARING = {0: {"devices": "0"}, 1: {"devices": "0"}}


def omni(**spec):
    return catalogued("qwen3_omni_moe", "Qwen/Qwen3-Omni-30B-A3B-Instruct", **spec)


def shape(result):
    return [(pod.stage_ids, pod.platform, pod.devices) for pod in result.pods]


@pytest.mark.parametrize(
    ("resource", "platform", "thinker"), [(GPU, "cuda", 1), (NPU, "npu", 2), (XPU, "xpu", 4)]
)
def test_each_vendor_s_overlay_decides_the_devices_of_qwen3_omni(resource, platform, thinker):
    assert shape(plan(omni(), node("a", {resource: thinker + 1}))) == [
        ([0], platform, thinker),
        ([1, 2], platform, 1),
    ]
    assert not plan(omni(), node("a", {resource: thinker})).placed


def test_a_cell_falls_back_to_another_vendor_whole_and_never_mixes_them():
    one_gpu = gpus("h100", "H100", 1)
    assert shape(plan(omni(), one_gpu, node("ascend", {NPU: 3}))) == [([0], "npu", 2), ([1, 2], "npu", 1)]
    reasons = " ".join(plan(omni(), one_gpu, node("ascend", {NPU: 2})).reasons)
    assert "h100 has 0 free" in reasons
    assert "ascend has 0 free" in reasons


def test_a_kv_edge_never_crosses_vendors():
    manifest = catalogued("hunyuan_image_3_moe", "tencent/HunyuanImage-3.0-Instruct")
    manifest["spec"]["stages"] = [
        {"name": "AR", "accelerators": [{"platform": "cuda"}]},
        {"name": "dit", "accelerators": [{"platform": "npu"}]},
    ]
    result = plan(manifest, gpus("h200", "H200", 8), node("ascend", {NPU: 8}))
    assert "must have the same vendor" in result.reasons[0]


@pytest.mark.parametrize(
    ("layout", "pods"),
    [
        ("ByDevice", [([0], 1), ([1, 2], 1)]),
        ("PerStage", [([0], 1), ([1], 1), ([2], 1)]),
        ("SinglePod", [([0, 1, 2], 2)]),
    ],
)
def test_layouts(layout, pods):
    result = plan(omni(placement={"layout": layout}), gpus("h100", "H100", 8))
    assert [(pod.stage_ids, pod.devices) for pod in result.pods] == pods


def test_a_stage_with_its_own_accelerators_gets_its_own_pod():
    own = [{"name": "code2wav", "accelerators": [{"platform": "cuda", "products": ["L4"]}]}]
    result = plan(omni(stages=own), gpus("h100", "H100", 8), gpus("l4", "L4", 1))
    assert [(pod.stage_ids, pod.node) for pod in result.pods] == [([0], "h100"), ([1], "h100"), ([2], "l4")]


def test_a_cell_needs_every_replica_where_a_native_pipeline_starts_with_one():
    twice = (
        {"layout": "PerStage"},
        {
            "base_config": "qwen3_omni_moe.yaml",
            "stages": [{"stage_id": 2, "num_replicas": 2, "devices": "0"}],
        },
    )
    manifest = omni(placement=twice[0], deploy=twice[1])
    assert len(plan(manifest, gpus("h100", "H100", 4)).pods) == 4
    assert not plan(manifest, gpus("h100", "H100", 3)).placed


def test_an_overlay_that_separates_two_stages_gives_another_layout_which_then_stays():
    overlay = {"platforms": {"npu": {"stages": [{"stage_id": 1, "devices": "1"}]}}}
    simulation = Simulation(
        pipeline(sizing=SHARING, deploy=overlay), node("a", {NPU: 1}), node("b", {NPU: 1})
    )
    assert simulation.settle() == ["+thinker@a", "+voice@b", "+gateway"]
    simulation.objects.append(node("gpu", {GPU: 1}))
    assert simulation.settle() == []
    simulation.objects[0] = node("a", {NPU: 1}, unschedulable=True)
    simulation.delete(simulation.observed.pods[0].body)
    assert simulation.settle() == ["+thinker@gpu", "+gateway", "-gateway", "-voice@b"]


def claimed(**options):
    return pipeline(sizing=SHARING, placement={"layout": "SharedClaim"}, **options)


def test_pods_that_share_a_claim_take_one_device_and_start_in_turn():
    result = plan(claimed(), node("a"), dra_slice("a", "H100"))
    (claim,) = (body for body in result.objects if body["kind"] == "ResourceClaim")
    first, second = (pod.body for pod in result.pods)
    assert claim["spec"]["devices"]["requests"][0]["exactly"]["count"] == 1
    for pod in (first, second):
        assert pod["spec"]["resourceClaims"][0]["resourceClaimName"] == claim["metadata"]["name"]
        assert pod["spec"]["containers"][0]["resources"]["claims"] == [{"name": "devices"}]
        assert "limits" not in pod["spec"]["containers"][0]["resources"]
    waits = [json.loads(pod["metadata"]["annotations"][names.UNIT])["after"] for pod in (first, second)]
    assert waits == [None, f"{first['spec']['hostname']}.{first['spec']['subdomain']}"]


def test_a_shared_claim_needs_dra():
    assert "where SharedClaim needs DRA" in plan(claimed(), gpus("a", "H100", 8)).reasons[0]


def test_someone_else_s_claim_holds_its_device():
    result = {"driver": "gpu.nvidia.com", "pool": "a", "device": "gpu-0"}
    theirs = {
        "kind": "ResourceClaim",
        "metadata": {"name": "c"},
        "status": {"allocation": {"devices": {"results": [result]}}},
    }
    cluster = [node("a"), dra_slice("a", "H100", "L4"), theirs]
    assert "(L4, 24 GB)" in plan(pipeline(count=1), *cluster).decisions[0]
    assert not plan(pipeline(), *cluster).placed


def test_pods_that_share_a_claim_are_replaced_together_and_leave_no_claim():
    simulation = Simulation(claimed(), node("a"), dra_slice("a", "H100"))
    assert simulation.settle() == ["+claim", "+thinker@a", "+voice@a", "+gateway"]
    simulation.delete(simulation.observed.pods[1].body)
    assert simulation.settle() == ["-thinker@a", "+claim", "+thinker@a", "+voice@a"]
    assert (len(simulation.observed.of_kind("ResourceClaim")), simulation.reason("Progressing")) == (
        1,
        "Complete",
    )
