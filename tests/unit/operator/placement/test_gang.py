"""Where stages go, and what is said when they cannot."""

import pytest

from omnistage_operator.capacity import amounts
from tests.support.objects import GPU, NPU, XPU, gpus, node, pipeline, taint, tenant
from tests.support.operator.simulated_cluster import nodes_of, plan

MIXED = [node("gpu", {GPU: 1}), node("npu", {NPU: 1}), node("xpu", {XPU: 1}), node("plain")]


def only(platform):
    return [{"platform": platform}]


def with_pod(**spec):
    return pipeline(count=1, podTemplate={"spec": spec})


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
    assert [each for each in result.warnings if "overlay" in each] == [
        "voice runs on npu, for which spec.deploy has no overlay."
    ]


def test_the_cpu_is_never_a_silent_fallback():
    result = plan(pipeline(count=1), node("plain"))
    assert not result.placed
    assert "No node offers cuda or rocm or npu or xpu or musa, such as nvidia.com/gpu." in result.reasons[0]


def test_a_cpu_stage_keeps_off_accelerator_nodes_unless_its_neighbour_is_there():
    assert nodes_of(plan(pipeline(count=1, sizing={0: {"devices": "cpu"}}), *MIXED)) == {"thinker": "plain"}
    assert nodes_of(plan(pipeline(sizing={0: {"devices": "cpu"}}), *MIXED)) == {
        "thinker": "gpu",
        "voice": "gpu",
    }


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


def test_short_edges_come_before_best_fit_which_keeps_large_nodes_whole():
    cluster = [node("large", {GPU: 8}), node("one", {GPU: 1}), node("two", {GPU: 2})]
    assert nodes_of(plan(pipeline(), *cluster)) == {"thinker": "two", "voice": "two"}
    assert nodes_of(plan(pipeline(count=1), *cluster)) == {"thinker": "one"}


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


@pytest.mark.parametrize(("phase", "fits"), [("Running", False), ("Pending", False), ("Succeeded", True)])
def test_other_pods_hold_devices_until_they_end(phase, fits):
    assert plan(pipeline(count=1), node("a", {GPU: 1}), tenant("t", "a", {GPU: 1}, phase)).placed == fits


def test_an_absurd_request_by_another_pod_fills_its_node_and_no_other():
    cluster = [node("a", {GPU: 1}), tenant("t", "a", {GPU: "1e999"}), node("b", {GPU: 2})]
    assert nodes_of(plan(pipeline(count=1), *cluster)) == {"thinker": "b"}


def affinity(*rules):
    terms = [
        {"matchExpressions": [{"key": key, "operator": op, "values": values}]} for key, op, values in rules
    ]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


TEAM = [taint("team", value="a")]


@pytest.mark.parametrize(
    ("manifest", "options", "cause"),
    [
        (with_pod(), {"unschedulable": True}, "cordoned"),
        (with_pod(), {"ready": False}, "not ready"),
        (with_pod(), {"taints": TEAM}, "a has the taint team."),
        (with_pod(), {"taints": [taint("team", "PreferNoSchedule"), taint(GPU, value="present")]}, None),
        (with_pod(), {"taints": [taint(GPU, "NoExecute")]}, "the taint nvidia.com/gpu"),
        (with_pod(tolerations=[{"key": "team", "value": "a"}]), {"taints": TEAM}, None),
        (with_pod(tolerations=[{"key": "team", "value": "b"}]), {"taints": TEAM}, "the taint team"),
        (with_pod(tolerations=[{"operator": "Exists"}]), {"taints": TEAM}, None),
        (with_pod(nodeSelector={"size": "8"}), {}, None),
        (with_pod(nodeSelector={"size": "4"}), {}, "lacks the label size=4"),
        (with_pod(affinity=affinity(("size", "Lt", ["8"]))), {}, "outside the node affinity"),
        (with_pod(affinity=affinity(("size", "In", ["1"]), ("size", "Gt", ["7"]))), {}, None),
        (with_pod(affinity=affinity(("zone", "NotIn", ["a"]))), {}, None),
        (
            with_pod(containers=[{"name": "more", "resources": {"limits": {"memory": "65Gi"}}}]),
            {},
            "less than 67Gi of memory",
        ),
    ],
)
def test_constraints(manifest, options, cause):
    result = plan(manifest, node("a", {GPU: 1}, {"size": "8"}, **options))
    assert result.placed == (cause is None)
    assert cause is None or cause in result.reasons[0]


def test_a_platform_with_no_image_is_passed_over_and_named():
    values = {"images": {"runtime": {"cuda": ""}}}
    assert nodes_of(plan(pipeline(count=1, on=["cuda", "npu"]), *MIXED, values=values)) == {"thinker": "npu"}
    (reason,) = plan(pipeline(count=1, on=["cuda"]), *MIXED, values=values).reasons
    assert "set the Helm value images.runtime.cuda" in reason


def test_demand_is_counted_as_the_scheduler_counts_it():
    def asks(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}, "limits": {"cpu": 64, GPU: 1}}, **more}

    spec = {
        "initContainers": [asks("500m", restartPolicy="Always"), asks(4)],
        "containers": [asks(1), asks(0.25)],
        "overhead": {"cpu": "10m"},
    }
    assert amounts.pod_total(spec) == {"cpu": 4510, GPU: 3000, "pods": 1000}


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
