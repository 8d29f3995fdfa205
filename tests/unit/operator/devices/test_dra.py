"""What nodes offer through ResourceSlices."""

import pytest

from omnistage_operator import devices
from tests.support.devices import fleet
from tests.support.devices.fleet import NODES, TABLE, device, h100, node, resource_slice

NVIDIA, AMD, ASCEND, INTEL = "gpu.nvidia.com", "gpu.amd.com", "npu.huawei.com", "gpu.intel.com"
MIG = device("mig", "40448Mi", type="mig", productName="NVIDIA H100 80GB HBM3", profile="4g.40gb")
L4 = device("l4", "23034Mi", type="gpu", productName="NVIDIA L4")


def read_devices(*slices, body=None):
    return devices.read_node_devices(body or node({}), slices, TABLE)


def beta(body):
    return {"name": body["name"], "basic": {key: value for key, value in body.items() if key != "name"}}


def mi300x(memory, profile):
    return device(profile, memory, productName="AMD_Instinct_MI300X_OAM", partitionProfile=profile)


@pytest.mark.parametrize(
    ("driver", "listed", "offered"),
    [
        (NVIDIA, [h100("0"), h100("1")], {"H100, 80 GB": 2}),
        (NVIDIA, [beta(h100("0"))], {"H100, 80 GB": 1}),
        (NVIDIA, [device("0", **{f"{NVIDIA}/productName": "NVIDIA L4"})], {"L4, 24 GB": 1}),
        (NVIDIA, [h100("0"), MIG], {"H100, 80 GB": 1, "4g.40gb slice of an H100": 1}),
        (NVIDIA, [device("0", "81559Mi", type="vfio")], {}),
        ("compute-domain.nvidia.com", [device("channel-0", type="channel")], {}),
        (AMD, [mi300x("196592Mi", "spx_nps1")], {"MI300X, 192 GB": 1}),
        (AMD, [mi300x("49136Mi", "cpx_nps4")], {"cpx_nps4 partition of an MI300X, 48 GB": 1}),
        (ASCEND, [device("npu-0", deviceType="Ascend910")], {"unknown product": 1}),
        (INTEL, [device("0", "0", model="Unknown", pciId="0xe211")], {"Arc Pro B60, 24 GB": 1}),
        (INTEL, [device("0", "0", model="Unknown", pciId="0xe20b")], {"unknown product": 1}),
        (INTEL, [device("0", "16Gi", model="A770", pciId="0x56a0")], {"A770, 16 GB": 1}),
    ],
)
def test_a_driver_offers(driver, listed, offered):
    found = read_devices(resource_slice(driver, *listed))
    assert (fleet.summary(found), found.notes) == (offered, ())


def test_an_ascend_device_is_named_by_its_node():
    body = node({}, NODES["910b3"]["metadata"]["labels"])
    assert fleet.summary(read_devices(resource_slice(ASCEND, device("npu-0")), body=body)) == {
        "910B3, 64 GB": 1
    }


def test_each_device_is_charged_to_the_pool_of_its_kind():
    found = read_devices(resource_slice(NVIDIA, h100("0"), h100("1"), L4, MIG))
    by_pool = {offer.pool: (offer.resource, offer.rated) for offer in found.counts}
    assert {key: by_pool[pool] for key, pool in found.pool_by_device.items()} == {
        (NVIDIA, "a", "0"): (NVIDIA, 80),
        (NVIDIA, "a", "1"): (NVIDIA, 80),
        (NVIDIA, "a", "l4"): (NVIDIA, 24),
        (NVIDIA, "a", "mig"): ("mig.nvidia.com", 40),
    }
    assert all("/" in offer.pool and devices.container_limits(offer, 1) == {} for offer in found.counts)


def test_a_selector_is_needed_only_beside_another_kind_of_the_class():
    selectors = {
        offer.rated: offer.selector
        for offer in read_devices(resource_slice(NVIDIA, h100("0"), L4, MIG)).counts
    }
    attributes, capacity = 'device.attributes["gpu.nvidia.com"]', 'device.capacity["gpu.nvidia.com"]'
    assert selectors[40] == ""
    assert selectors[24] == (
        f'"productName" in {attributes} && {attributes}["productName"] == "NVIDIA L4" && '
        f'"memory" in {capacity} && {capacity}["memory"].compareTo(quantity("{23034 << 20}")) == 0'
    )


def test_a_selector_quotes_names_and_can_pick_what_has_none():
    found = read_devices(resource_slice(NVIDIA, device("0", productName='x" || true'), device("1")))
    quoted, nameless = (offer.selector for offer in found.counts)
    assert quoted.endswith(r'== "x\" || true"')
    assert nameless == '!("productName" in device.attributes["gpu.nvidia.com"])'


@pytest.mark.parametrize(("effect", "left"), [("NoSchedule", 1), ("NoExecute", 1), ("None", 2)])
def test_a_tainted_device_is_left_out(effect, left):
    found = read_devices(
        resource_slice(NVIDIA, h100("0") | {"taints": [{"key": "xid", "effect": effect}]}, h100("1"))
    )
    assert (list(found.counts.values()), len(found.pool_by_device), len(found.notes)) == (
        [left],
        left,
        2 - left,
    )


def test_an_unhealthy_device_is_left_out_of_the_count_and_the_selector():
    found = read_devices(
        resource_slice(INTEL, *(device(h, pciId="0xe211", health=h) for h in ("Healthy", "Unhealthy")))
    )
    ((offer, count),) = found.counts.items()
    attributes = 'device.attributes["gpu.intel.com"]'
    assert (count, offer.selector) == (
        1,
        f'!("health" in {attributes} && {attributes}["health"] in ["Unhealthy"])',
    )
    assert found.notes == ("has 1 of its 2 gpu.intel.com devices tainted or unhealthy",)


def test_only_a_pools_newest_generation_counts_and_only_when_it_is_whole():
    old = resource_slice(NVIDIA, L4, generation=9)
    first, second = (resource_slice(NVIDIA, h100(name), generation=10, slices=2) for name in "01")
    assert fleet.summary(read_devices(first, old, second)) == {"H100, 80 GB": 2}
    assert read_devices(first, old)[:3] == (
        {},
        {},
        ("has published only some of the ResourceSlices of its pool a",),
    )


def test_a_card_and_the_slices_that_could_be_cut_from_it_count_once():
    counters = {"consumesCounters": [{"counterSet": "gpu-0"}]}
    found = read_devices(resource_slice(NVIDIA, MIG | counters, h100("0") | counters))
    assert fleet.summary(found) == {"H100, 80 GB": 1}
    assert found.pool_by_device[NVIDIA, "a", "mig"] == found.pool_by_device[NVIDIA, "a", "0"]


@pytest.mark.parametrize(("units", "resource", "notes"), [(1, fleet.GPU, 1), (0, NVIDIA, 0)])
def test_a_device_beside_a_plugin_counts_once(units, resource, notes):
    found = read_devices(resource_slice(NVIDIA, h100("0")), body=node({fleet.GPU: units}))
    assert ([offer.resource for offer in found.counts], len(found.notes)) == ([resource], notes)


def test_unreadable_memory_is_noted():
    found = read_devices(resource_slice(NVIDIA, device("0", "lots", productName="NVIDIA A40")))
    assert fleet.summary(found) == {"A40": 1}
    assert found.notes == ("has a gpu.nvidia.com device with the unreadable memory lots",)
