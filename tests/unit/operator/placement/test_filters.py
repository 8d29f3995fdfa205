"""Which devices, CPU architectures and volumes rule a node out."""

from tests.support.objects import GPU, NPU, catalogued, gpus, node, pipeline, tenant
from tests.support.operator.simulated_cluster import (
    nodes_of,
    plan,
)
from tests.support.placement.scenarios import FLEET, plan_one_stage, with_weights


def test_a_size_that_is_unknown_on_either_side_gives_a_warning():
    assert plan_one_stage(*FLEET, stages=with_weights("1GB")).warnings == []
    assert plan_one_stage(*FLEET).warnings[0].startswith("The size of thinker is unknown")
    (warning,) = plan_one_stage(node("bare", {GPU: 1}), stages=with_weights("1GB")).warnings
    assert warning.startswith("bare does not say how large its devices are")


def test_shares_of_one_card_are_never_several_devices_and_a_whole_card_comes_first():
    sliced = gpus("sliced", "L4", 4, {f"{GPU}.count": "1", f"{GPU}.replicas": "4"})
    assert (
        "not separate devices" in plan_one_stage(sliced, sizing={0: {"tensor_parallel_size": 2}}).reasons[0]
    )
    assert nodes_of(plan_one_stage(sliced, gpus("whole", "L4", 8))) == {"thinker": "whole"}


def test_a_node_whose_architecture_the_image_lacks_is_skipped():
    arm, values = {"kubernetes.io/arch": "arm64"}, {"accelerators": {"cpu": {"architectures": ["amd64"]}}}
    manifest, cluster = pipeline(sizing={1: {"devices": "cpu"}}), [node("ascend", {NPU: 1}, arm), node("x86")]
    assert nodes_of(plan(manifest, *cluster)) == {"thinker": "ascend", "voice": "ascend"}
    assert nodes_of(plan(manifest, *cluster, values=values)) == {"thinker": "ascend", "voice": "x86"}


def test_a_known_model_is_kept_off_cards_that_are_too_small_for_it():
    manifest = catalogued("qwen3_omni_moe", "Qwen/Qwen3-Omni-30B-A3B-Instruct")
    assert "l4 has 24 GB cards" in plan(manifest, FLEET[3]).reasons[0]
    assert plan(manifest, *FLEET).pods[0].node != "l4"


def plan_with_model_cache(mode, *objects, zone=None):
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
    assert nodes_of(plan_with_model_cache("ReadWriteMany", *singles, zone="y")) == {
        "thinker": "c",
        "voice": "d",
    }
    assert "is ReadWriteOnce and in use on a" in plan_with_model_cache("ReadWriteOnce", *singles).reasons[0]
    pairs = [node("y", {GPU: 2}), node("z", {GPU: 2})]
    assert nodes_of(plan_with_model_cache("ReadWriteOnce", *singles, *pairs)) == {
        "thinker": "y",
        "voice": "y",
    }
    user = tenant("t", "z", {})
    user["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "cache"}}]
    assert nodes_of(plan_with_model_cache("ReadWriteOnce", *pairs, user)) == {"thinker": "z", "voice": "z"}
    assert "serves only one pod" in plan_with_model_cache("ReadWriteOncePod", *pairs).reasons[0]


def test_a_claim_that_does_not_exist_is_named():
    assert (
        "the claim typo, which does not exist"
        in plan_one_stage(*FLEET, modelCache={"claimName": "typo"}).reasons[0]
    )


def test_weights_must_fit_in_the_share_that_vllm_may_use():
    llm = pipeline(count=1, stages=with_weights("16GB"), sizing={0: {"gpu_memory_utilization": 0.3}})
    llm["spec"]["topology"]["stages"][0]["execution_type"] = "llm_ar"
    assert nodes_of(plan(llm, *FLEET)) == {"thinker": "h100"}
    cause = "thinker has 16 GB of weights and may use 0.3 of a device; raise its gpu_memory_utilization."
    assert f"of at least 53.3 GB. l4 has 24 GB cards. {cause}" in plan(llm, FLEET[3]).reasons[0]
    busy = plan(llm, FLEET[3], FLEET[1], tenant("t", "h100", {GPU: 8}))
    assert "h100 has 0 free" in busy.reasons[0]
    assert "gpu_memory_utilization" not in busy.reasons[0]


def test_a_stage_on_a_time_slice_reserves_as_much_of_the_card_as_it_will_fill():
    sliced = gpus("sliced", "H100", 4, {f"{GPU}.count": "1", f"{GPU}.replicas": "4"})
    omni = catalogued("qwen3_omni_moe", "Qwen/Qwen3-Omni-30B-A3B-Instruct")
    assert "sliced has 0 free, of the 3 shares that its memory takes" in plan(omni, sliced).reasons[0]
    halves = pipeline(sizing={n: {"gpu_memory_utilization": 0.45} for n in (0, 1)})
    first = plan(halves, sliced)
    assert "voice has a time-slice on sliced, so other pods may take its memory." in first.warnings
    assert not plan(pipeline("next", count=1), sliced, *(pod.body for pod in first.pods)).placed
