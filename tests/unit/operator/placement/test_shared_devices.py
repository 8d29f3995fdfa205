"""Placement on devices that are not simply one pod's: HAMi's, integrated ones, and those offered twice."""

import pytest

from omnistage_operator import names
from tests.support.devices import fleet
from tests.support.objects import GPU, XPU, catalogued, dra_slice, gpus, node, pipeline, tenant
from tests.support.operator.simulated_cluster import nodes_of, plan

GPU_MEMORY, CARD = "nvidia.com/gpumem", 81559
AMD, I915 = fleet.AMD, fleet.I915


def hami(cards):
    body = node("hami", {GPU: cards * 10, "cpu": 256, "memory": "2Ti"})
    body["metadata"]["annotations"] = {fleet.REGISTER: fleet.register(cards, CARD, "NVIDIA H100 80GB HBM3")}
    return body


def stage(name="demo", weights=None, sizing=None, replicas=1, **entry):
    options = {"name": "thinker"} | ({"weightsSize": weights} if weights else {})
    sizing = {0: (sizing or {}) | {"num_replicas": replicas}}
    return pipeline(name, 1, sizing, [{"platform": "cuda"} | entry], stages=[options])


def limits(pod):
    found = pod.body["spec"]["containers"][0]["resources"]["limits"]
    return int(found[GPU]), int(found[GPU_MEMORY])


def granted(pod, card, mebibytes):
    record = {"hami.io/vgpu-devices-allocated": f"GPU-{card},NVIDIA,{mebibytes},0:;"}
    pod["metadata"].setdefault("annotations", {}).update(record)
    return pod


def on_cards(*cards):
    small = {GPU: 1, GPU_MEMORY: 1000}
    return [granted(tenant(f"t{n}", "hami", small), card, 1000) for n, card in enumerate(cards)]


@pytest.mark.parametrize(
    ("manifest", "mebibytes"),
    [
        (stage(), CARD),
        (stage(weights="50GB"), CARD),
        (stage(weights="50GB", minMemory="16GB"), CARD),
        (stage(weights="10GB", sizing={"cpu_offload_gb": 9}), CARD),
        (stage(weights="1GB", sizing={"kv_cache_memory_bytes": 40 << 30}), CARD),
        (stage(weights="10GB"), 4 * 8155),
        (stage(weights="10GB", minMemory="16GB"), 2 * 8155),
        (stage(minMemory="24GB"), 3 * 8155),
    ],
)
def test_hami_grants_a_whole_card_unless_less_is_known_to_be_enough(manifest, mebibytes):
    assert list(map(limits, plan(manifest, hami(1)).pods)) == [(1, mebibytes)]


def test_a_grant_is_booked_and_a_card_is_the_most_that_hami_gives():
    (pod,) = plan(stage(weights="25GB"), hami(1)).pods
    assert "hami has 3 free, of the 4 shares" in plan(stage("next", "10GB"), hami(1), pod.body).reasons[0]
    assert "hami has 80 GB shares" in plan(stage(weights="100GB"), hami(1)).reasons[0]


def test_hami_gives_a_pod_several_whole_cards():
    wide = stage(weights="20GB", sizing={"tensor_parallel_size": 4})
    (pod,) = plan(wide, hami(6)).pods
    assert limits(pod) == (4, CARD)
    assert pod.body["metadata"]["annotations"][names.BOOKED] == "40"
    other = stage("next", sizing={"tensor_parallel_size": 4})
    assert "hami has 2 cards that no pod uses, of the 4" in plan(other, hami(6), pod.body).reasons[0]
    assert "the largest has 2" in plan(wide, hami(2)).reasons[0]


def test_a_card_with_any_pod_on_it_cannot_be_granted_whole():
    assert plan(stage(), hami(2), *on_cards(0, 0)).placed
    assert "hami has 0 cards that no pod uses" in plan(stage(), hami(2), *on_cards(0, 1)).reasons[0]
    assert plan(stage(weights="10GB"), hami(2), *on_cards(0, 1)).placed


def test_a_card_that_only_the_pipeline_s_own_pod_uses_is_whole_once_that_pod_is_gone():
    (pod,) = plan(stage(weights="1GB"), hami(1)).pods
    running = granted(pod.body, 0, limits(pod)[1])
    assert plan(stage(), hami(1), running).placed
    assert "0 cards that no pod uses" in plan(stage("other"), hami(1), running).reasons[0]


@pytest.mark.parametrize(
    ("asked", "free"), [({}, 0), ({GPU_MEMORY: 60000}, 2), ({f"{GPU_MEMORY}-percentage": 65}, 3)]
)
def test_another_pod_is_charged_the_memory_that_it_asks_hami_for(asked, free):
    result = plan(stage(weights="10GB"), hami(1), tenant("t", "hami", {GPU: 1} | asked))
    assert f"hami has {free} free, of the 4 shares" in result.reasons[0]


def intel_slice(*devices):
    listed = [
        fleet.device(f"d{n}", memory, pciId=id_, model="Unknown") for n, (id_, memory) in enumerate(devices)
    ]
    return dra_slice("a") | fleet.resource_slice("gpu.intel.com", *listed)


@pytest.mark.parametrize("built_in", [("0xa780", "0"), ("0xffff", "0"), ("0x64a0", "16Gi")])
def test_an_integrated_gpu_among_dra_devices_gets_no_pod_and_hides_no_card(built_in):
    cluster = node("a"), intel_slice(built_in, ("0xe211", "24480Mi"))
    result = plan(stage(weights="4GB", replicas=2, platform="xpu"), *cluster)
    assert ["Arc Pro B60" in pod.why for pod in result.pods] == [True]
    assert not any("does not say how large" in warning for warning in result.warnings)
    (claim,) = (body for body in result.objects if body["kind"] == "ResourceClaim")
    (selector,) = claim["spec"]["devices"]["requests"][0]["exactly"]["selectors"]
    assert '== "0xe211"' in selector["cel"]["expression"]


def test_cards_whose_driver_cannot_read_any_memory_are_still_used():
    cluster = node("a"), intel_slice(("0xe20b", "0"), ("0xe20b", "0"))
    assert len(plan(stage(replicas=2, platform="xpu"), *cluster).pods) == 2


B60_AND_INTEGRATED = fleet.pci("e211", 1) | fleet.pci("a780", 1)
RADEON_AND_INTEGRATED = {
    f"{AMD}.{key}": "1" for key in ("device-id.744c", "device-id.164e", "vram.24G", "vram.1G")
}


@pytest.mark.parametrize(
    ("platform", "offered", "labels", "resources"),
    [
        ("xpu", {XPU: 1, I915: 1}, B60_AND_INTEGRATED, [XPU]),
        ("xpu", {XPU: 1}, B60_AND_INTEGRATED, [XPU]),
        ("xpu", {XPU: 2}, B60_AND_INTEGRATED, []),
        ("xpu", {I915: 1}, fleet.pci("a780", 1), []),
        ("rocm", {AMD: 1}, RADEON_AND_INTEGRATED, [AMD]),
        ("rocm", {AMD: 2}, RADEON_AND_INTEGRATED, []),
    ],
)
def test_a_plugin_s_resource_is_not_used_if_it_may_be_an_integrated_gpu(platform, offered, labels, resources):
    result = plan(stage(weights="4GB", replicas=2, platform=platform), node("a", offered, labels))
    assert [pod.resource for pod in result.pods] == resources
    assert all("an integrated GPU" in reason for reason in result.reasons)


@pytest.mark.parametrize(
    ("platform", "resource", "labels"),
    [
        ("rocm", AMD, {f"{AMD}.device-id": "1586", f"{AMD}.vram": "1G"}),
        ("rocm", AMD, {f"{AMD}.product-name": "AMD_Radeon_890M_Graphics", f"{AMD}.vram": "2G"}),
        ("rocm", AMD, {f"{AMD}.device-id.1586": "1", f"{AMD}.device-id.744c": "1", f"{AMD}.vram.1G": "1"}),
        ("cuda", GPU, {f"{GPU}.product": "NVIDIA-GB10", f"{GPU}.memory": "1024"}),
    ],
)
def test_the_label_of_a_device_with_unified_memory_is_not_its_size(platform, resource, labels):
    result = plan(stage(weights="20GB", platform=platform), node("apu", {resource: 1}, labels))
    assert result.placed
    assert "apu does not say how large its devices are, so thinker may not fit." in result.warnings


def test_memory_that_is_set_aside_for_an_apu_still_meets_a_minimum():
    apu = node("apu", {AMD: 1}, {f"{AMD}.device-id": "1586", f"{AMD}.vram": "96G"})
    assert plan(stage(platform="rocm", minMemory="64GB"), apu).placed
    assert not plan(stage(platform="rocm", minMemory="128GB"), apu).placed


def both(name, cards):
    return gpus(name, "H100", cards), dra_slice(name, *["H100"] * cards)


def allocated(pool, count, claim=None):
    results = [{"driver": "gpu.nvidia.com", "pool": pool, "device": f"gpu-{n}"} for n in range(count)]
    claim = claim or {"kind": "ResourceClaim", "metadata": {"name": "training"}, "spec": {}}
    return claim | {"status": {"allocation": {"devices": {"results": results}}}}


def test_cards_that_a_claim_has_are_not_free_through_the_plugin():
    omni = catalogued("qwen3_omni_moe", "Qwen/Qwen3-Omni-30B-A3B-Instruct")
    cluster = *both("busy", 2), allocated("busy", 2)
    assert "busy has 0 free" in plan(omni, *cluster).reasons[0]
    assert set(nodes_of(plan(omni, *cluster, *both("idle", 2))).values()) == {"idle"}


def test_a_plugin_that_may_hand_out_a_claimed_card_is_the_last_choice():
    cluster = *both("busy", 2), allocated("busy", 1)
    elsewhere = plan(stage(weights="1GB"), *cluster, *both("idle", 8))
    assert (nodes_of(elsewhere), elsewhere.warnings) == ({"thinker": "idle"}, [])
    (warning,) = plan(stage(weights="1GB"), *cluster).warnings
    assert warning.startswith("busy hands out the same devices through a device plugin and through DRA")


def test_a_stage_s_own_claim_still_counts_once_its_node_gains_a_plugin():
    first = plan(stage("first"), node("a"), dra_slice("a", "H100"))
    (claim,) = (body for body in first.objects if body["kind"] == "ResourceClaim")
    assert "a has 0 free" in plan(stage(), *both("a", 1), allocated("a", 1, claim)).reasons[0]
