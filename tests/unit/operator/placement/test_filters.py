"""Which devices, quotas and volumes will do, and the words for those that will not."""

import pytest

from omnistage_api import loader
from omnistage_operator.dry_run import preview
from tests.support.objects import GPU, NPU, catalogued, gpus, node, pipeline, tenant
from tests.support.operator.simulated_cluster import (
    REPLACE,
    SETTINGS,
    Simulation,
    inventory_of,
    nodes_of,
    plan,
)

FLEET = [gpus("a100", "A100", 8), gpus("h100", "H100", 8), gpus("h200", "H200", 8), gpus("l4", "L4", 8)]


def chosen(*objects, entry=None, **options):
    return plan(pipeline(count=1, on=[{"platform": "cuda"} | (entry or {})], **options), *objects)


def weighs(size):
    return [{"name": "thinker", "weightsSize": size}]


@pytest.mark.parametrize(
    ("options", "node_name"),
    [
        ({}, "l4"),
        ({"entry": {"products": ["h200", "H100"]}}, "h200"),
        ({"entry": {"minMemory": "80Gi"}}, "h100"),
        ({"entry": {"minMemory": "96GB"}}, "h200"),
        ({"stages": weighs("100GB")}, "h200"),
        ({"stages": weighs("100GB"), "sizing": {0: {"tensor_parallel_size": 2}}}, "h100"),
    ],
)
def test_the_smallest_device_that_will_do_is_chosen(options, node_name):
    assert nodes_of(chosen(*FLEET, **options)) == {"thinker": node_name}


def test_an_fp8_stage_prefers_devices_that_have_it_and_warns_of_those_that_do_not():
    cluster, fp8 = [gpus("a100", "A100", 1), gpus("h100", "H100", 8)], {0: {"quantization": "fp8"}}
    assert nodes_of(chosen(*cluster)) == {"thinker": "a100"}
    assert nodes_of(chosen(*cluster, sizing=fp8)) == {"thinker": "h100"}
    assert "thinker asks for FP8, which the devices of a100 lack." in chosen(cluster[0], sizing=fp8).warnings


def test_a_size_that_is_unknown_on_either_side_gives_a_warning():
    assert chosen(*FLEET, stages=weighs("1GB")).warnings == []
    assert chosen(*FLEET).warnings[0].startswith("The size of thinker is unknown")
    (warning,) = chosen(node("bare", {GPU: 1}), stages=weighs("1GB")).warnings
    assert warning.startswith("bare does not say how large its devices are")


def test_the_reason_names_each_node_s_obstacle_and_a_way_out():
    cluster = [
        gpus("h100-a", "H100", 8),
        tenant("t", "h100-a", {GPU: 5}),
        gpus("h100-b", "H100", 8, unschedulable=True),
        gpus("l4-a", "L4", 8),
        node("ascend-a", {NPU: 8}),
    ]
    result = chosen(*cluster, entry={"minMemory": "80GB"}, sizing={0: {"tensor_parallel_size": 4}})
    assert result.reasons == [
        "thinker needs 4 \N{MULTIPLICATION SIGN} cuda of at least 80 GB on one node. h100-a has 3 free. "
        "l4-a has 24 GB cards. h100-b is cordoned. With npu allowed it would fit on ascend-a."
    ]


def test_a_reason_stays_short_in_a_large_cluster():
    (reason,) = chosen(*(gpus(f"n{n:03}", "L4", 8) for n in range(200)), entry={"products": ["H100"]}).reasons
    assert reason.endswith("n000 has L4 cards, like n001, n002 and 197 more.")


def test_shares_of_one_card_are_never_several_devices_and_a_whole_card_comes_first():
    sliced = gpus("sliced", "L4", 4, {f"{GPU}.count": "1", f"{GPU}.replicas": "4"})
    assert "not separate devices" in chosen(sliced, sizing={0: {"tensor_parallel_size": 2}}).reasons[0]
    assert nodes_of(chosen(sliced, gpus("whole", "L4", 8))) == {"thinker": "whole"}


def test_a_node_with_odd_labels_is_named_and_stops_no_other():
    odd, wanted = (
        gpus("odd", "H100", 1, {f"{GPU}.memory": "lots", f"{GPU}.product": "?"}),
        {"minMemory": "80GB"},
    )
    assert "odd has the unreadable label" in chosen(odd, entry=wanted).reasons[0]
    assert nodes_of(chosen(odd, *FLEET, entry=wanted)) == {"thinker": "h100"}


def test_a_node_whose_architecture_the_image_lacks_is_passed_over():
    arm, values = {"kubernetes.io/arch": "arm64"}, {"accelerators": {"cpu": {"architectures": ["amd64"]}}}
    manifest, cluster = pipeline(sizing={1: {"devices": "cpu"}}), [node("ascend", {NPU: 1}, arm), node("x86")]
    assert nodes_of(plan(manifest, *cluster)) == {"thinker": "ascend", "voice": "ascend"}
    assert nodes_of(plan(manifest, *cluster, values=values)) == {"thinker": "ascend", "voice": "x86"}


def test_a_known_model_is_kept_off_cards_that_are_too_small_for_it():
    manifest = catalogued("qwen3_omni_moe", "Qwen/Qwen3-Omni-30B-A3B-Instruct")
    assert "l4 has 24 GB cards" in plan(manifest, FLEET[3]).reasons[0]
    assert plan(manifest, *FLEET).pods[0].node != "l4"


def quota(hard, used=None, **spec):
    return {
        "kind": "ResourceQuota",
        "metadata": {"name": "team"},
        "spec": {"hard": hard} | spec,
        "status": {"used": used},
    }


GOLD = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["gold"]}]}


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        (quota({f"requests.{GPU}": 4}, {f"requests.{GPU}": 2}), None),
        (quota({f"requests.{GPU}": 4}, {f"requests.{GPU}": 3}), "team has 0 requests.nvidia.com/gpu left"),
        (quota({"pods": 2}), "0 pods left, of the 1 needed"),
        (quota({"memory": "2Gi"}), "1.562Gi requests.memory left, of the 2Gi needed"),
        (quota({"pods": 0}, scopeSelector=GOLD), None),
        (quota({"pods": 0}, scopes=["NotTerminating"]), "0 pods left"),
        (quota({"pods": 0}) | {"metadata": {"name": "team", "namespace": "other"}}, None),
    ],
)
def test_the_whole_pipeline_and_its_gateway_must_be_within_quota(limit, words):
    stages = [{"name": "voice", "resources": {"requests": {"memory": "1Gi"}}}]
    result = plan(pipeline(stages=stages), *FLEET, limit)
    assert result.placed == (words is None)
    assert words is None or words in result.reasons[0]


def test_a_quota_on_one_vendor_sends_a_stage_to_another():
    cluster = [*FLEET, node("ascend", {NPU: 8}), quota({f"requests.{GPU}": 1})]
    assert [pod.platform for pod in plan(pipeline(on=["cuda", "npu"]), *cluster).pods] == ["cuda", "npu"]


def test_with_the_quota_used_up_a_pod_is_deleted_before_its_successor_is_created():
    simulation = Simulation(pipeline(count=1), *FLEET, quota({f"requests.{GPU}": 1}))
    simulation.settle()
    simulation.objects[-1]["status"]["used"] = {f"requests.{GPU}": 1}
    simulation.manifest = pipeline(count=1, sizing={0: {"max_num_seqs": 4}}, rollout=REPLACE)
    assert (simulation.step(), simulation.step()) == (["-thinker@l4"], [])
    simulation.finish_deleting()
    simulation.objects[-1]["status"]["used"] = {}
    assert simulation.step() == ["+thinker@l4"]


def cached(mode, *objects, zone=None):
    claim = {"kind": "PersistentVolumeClaim", "metadata": {"name": "cache"}}
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}] if zone else []
    volume = {"kind": "PersistentVolume", "metadata": {"name": "pv"}}
    return plan(
        pipeline(modelCache={"claimName": "cache"}),
        claim | {"spec": {"accessModes": [mode], "volumeName": "pv"}},
        volume | {"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}},
        *objects,
    )


def test_the_cache_s_zone_and_access_mode_are_respected():
    singles = [node(name, {GPU: 1}, {"zone": zone}) for name, zone in zip("abcd", "xxyy", strict=True)]
    assert nodes_of(cached("ReadWriteMany", *singles, zone="y")) == {"thinker": "c", "voice": "d"}
    assert "is ReadWriteOnce and in use on a" in cached("ReadWriteOnce", *singles).reasons[0]
    pairs = [node("y", {GPU: 2}), node("z", {GPU: 2})]
    assert nodes_of(cached("ReadWriteOnce", *singles, *pairs)) == {"thinker": "y", "voice": "y"}
    user = tenant("t", "z", {})
    user["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "cache"}}]
    assert nodes_of(cached("ReadWriteOnce", *pairs, user)) == {"thinker": "z", "voice": "z"}
    assert "serves only one pod" in cached("ReadWriteOncePod", *pairs).reasons[0]


def test_a_claim_that_does_not_exist_is_named():
    assert (
        "the claim typo, which does not exist" in chosen(*FLEET, modelCache={"claimName": "typo"}).reasons[0]
    )


def test_weights_must_fit_in_the_share_that_vllm_may_use():
    llm = pipeline(count=1, stages=weighs("16GB"), sizing={0: {"gpu_memory_utilization": 0.3}})
    llm["spec"]["topology"]["stages"][0]["execution_type"] = "llm_ar"
    assert nodes_of(plan(llm, *FLEET)) == {"thinker": "h100"}
    cause = "thinker has 16 GB of weights and may use 0.3 of a device; raise its gpu_memory_utilization."
    assert f"of at least 53.3 GB. l4 has 24 GB cards. {cause}" in plan(llm, FLEET[3]).reasons[0]
    busy = plan(llm, FLEET[3], FLEET[1], tenant("t", "h100", {GPU: 8}))
    assert "h100 has 0 free" in busy.reasons[0]
    assert "gpu_memory_utilization" not in busy.reasons[0]


def test_a_stage_on_a_time_slice_books_as_much_of_the_card_as_it_will_fill():
    sliced = gpus("sliced", "H100", 4, {f"{GPU}.count": "1", f"{GPU}.replicas": "4"})
    omni = catalogued("qwen3_omni_moe", "Qwen/Qwen3-Omni-30B-A3B-Instruct")
    assert "sliced has 0 free, of the 3 shares that its memory takes" in plan(omni, sliced).reasons[0]
    halves = pipeline(sizing={n: {"gpu_memory_utilization": 0.45} for n in (0, 1)})
    first = plan(halves, sliced)
    assert "voice has a time-slice on sliced, so other pods may take its memory." in first.warnings
    assert not plan(pipeline("next", count=1), sliced, *(pod.body for pod in first.pods)).placed


def test_a_hint_names_the_stage_that_stands_in_the_way():
    manifest = pipeline(
        on=["cuda", "npu"], stages=[{"name": "voice", "accelerators": [{"platform": "cuda"}]}]
    )
    assert "With npu allowed for voice it would fit on a." in plan(manifest, node("a", {NPU: 2})).reasons[0]


def test_each_pipeline_s_gateway_is_booked_against_the_quota():
    pipelines = [loader.parse(pipeline(f"p{n}")) for n in range(3)]
    results = preview.for_pipelines(pipelines, SETTINGS, inventory_of(*FLEET, quota({"pods": 8})))
    assert [result.placed for result in results] == [True, True, False]
