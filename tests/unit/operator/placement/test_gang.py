"""A pipeline is placed completely or not at all, on the accelerators that it allows."""

import pytest

from tests.support.objects import GPU, NPU, node, pipeline
from tests.support.operator.simulated_cluster import nodes_of, plan
from tests.support.placement.scenarios import MIXED


def only(platform):
    return [{"platform": platform}]


def test_the_cpu_is_never_a_silent_fallback():
    result = plan(pipeline(count=1), node("plain"))
    assert not result.placed
    assert "No node offers cuda or rocm or npu or xpu or musa, such as nvidia.com/gpu." in result.reasons[0]


@pytest.mark.parametrize("resource", ["huawei.com/npu", "gpu.intel.com/i915", "amd.com/gpu"])
def test_a_pod_asks_for_the_name_that_its_node_offers(resource):
    (pod,) = plan(pipeline(count=1), node("a", {resource: 2})).summary()["pods"]
    assert (pod["resource"], pod["devices"]) == (resource, 1)


def test_an_overlay_changes_how_many_devices_a_stage_needs():
    overlay = {"platforms": {"npu": {"stages": [{"stage_id": 0, "tensor_parallel_size": 2}]}}}
    manifest = pipeline(count=1, on=["npu"], deploy=overlay)
    assert not plan(manifest, node("a", {NPU: 1})).placed
    assert plan(manifest, node("a", {NPU: 2})).pods[0].devices == 2


def test_a_flexible_stage_leaves_the_only_gpu_to_one_that_needs_it():
    manifest = pipeline(on=["cuda", "npu"], stages=[{"name": "voice", "accelerators": only("cuda")}])
    assert nodes_of(plan(manifest, *MIXED)) == {"thinker": "npu", "voice": "gpu"}


def test_a_pipeline_that_fits_only_in_part_gets_nothing():
    result = plan(pipeline(on=["cuda"]), *MIXED)
    assert (result.pods, result.objects) == ([], [])
    assert result.reasons[0].startswith(
        "The stages fit one by one, but not together. With thinker on gpu: voice"
    )


def test_further_replicas_wait_without_holding_the_pipeline_back():
    result = plan(pipeline(on=["cuda"], sizing={0: {"num_replicas": 3}}), node("a", {GPU: 3}))
    assert [pod.stage for pod in result.pods] == ["thinker", "thinker", "voice"]
    assert result.warnings[-1].startswith("A further replica must wait. thinker needs 1")


def test_a_platform_with_no_image_is_skipped_and_named():
    values = {"images": {"runtime": {"cuda": ""}}}
    assert nodes_of(plan(pipeline(count=1, on=["cuda", "npu"]), *MIXED, values=values)) == {"thinker": "npu"}
    (reason,) = plan(pipeline(count=1, on=["cuda"]), *MIXED, values=values).reasons
    assert "set the Helm value images.runtime.cuda" in reason
