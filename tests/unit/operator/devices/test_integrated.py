"""Integrated GPUs get no pod, and the label of a device with unified memory is not taken for its size."""

import pytest

from tests.support.devices import fleet
from tests.support.objects import GPU, XPU, dra_slice, node
from tests.support.operator.simulated_cluster import plan
from tests.support.placement.scenarios import one_stage

AMD, I915 = fleet.AMD, fleet.I915


def intel_slice(*devices):
    listed = [
        fleet.device(f"d{n}", memory, pciId=id_, model="Unknown") for n, (id_, memory) in enumerate(devices)
    ]
    return dra_slice("a") | fleet.resource_slice("gpu.intel.com", *listed)


@pytest.mark.parametrize("built_in", [("0xa780", "0"), ("0xffff", "0"), ("0x64a0", "16Gi")])
def test_an_integrated_gpu_among_dra_devices_gets_no_pod_and_hides_no_card(built_in):
    cluster = node("a"), intel_slice(built_in, ("0xe211", "24480Mi"))
    result = plan(one_stage(weights="4GB", replicas=2, platform="xpu"), *cluster)
    assert ["Arc Pro B60" in pod.why for pod in result.pods] == [True]
    assert not any("does not say how large" in warning for warning in result.warnings)
    (claim,) = (body for body in result.objects if body["kind"] == "ResourceClaim")
    (selector,) = claim["spec"]["devices"]["requests"][0]["exactly"]["selectors"]
    assert '== "0xe211"' in selector["cel"]["expression"]


def test_cards_whose_driver_cannot_read_any_memory_are_still_used():
    cluster = node("a"), intel_slice(("0xe20b", "0"), ("0xe20b", "0"))
    assert len(plan(one_stage(replicas=2, platform="xpu"), *cluster).pods) == 2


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
    result = plan(one_stage(weights="4GB", replicas=2, platform=platform), node("a", offered, labels))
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
    result = plan(one_stage(weights="20GB", platform=platform), node("apu", {resource: 1}, labels))
    assert result.placed
    assert "apu does not say how large its devices are, so thinker may not fit." in result.warnings


def test_memory_that_is_set_aside_for_an_apu_still_meets_a_minimum():
    apu = node("apu", {AMD: 1}, {f"{AMD}.device-id": "1586", f"{AMD}.vram": "96G"})
    assert plan(one_stage(platform="rocm", minMemory="64GB"), apu).placed
    assert not plan(one_stage(platform="rocm", minMemory="128GB"), apu).placed
