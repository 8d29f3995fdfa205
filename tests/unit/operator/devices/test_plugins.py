"""What nodes offer through device plugins, including nodes with malformed labels."""

import copy
import random

import pytest

from omnistage_operator import devices
from tests.support.devices import fleet
from tests.support.devices.fleet import AMD, ASCEND, GB, GI, GPU, MI, NODES, REGISTER, TABLE, node, nvidia

OFFERED = {
    "h100": {"H100, 80 GB": 8},
    "h100-nvl": {"H100, 94 GB": 8},
    "h200": {"H200, 141 GB": 8},
    "t4": {"T4, 16 GB": 8},
    "l4": {"L4, 24 GB": 1},
    "unlisted": {"A40, 48 GB": 8},
    "mig-single": {"1g.5gb slice of an A100": 56},
    "mig-shared": {"time-slice of a 1g.5gb slice of an A100": 14},
    "mig-mixed": {"H100, 94 GB": 1, "1g.12gb slice of an H100": 2, "3g.47gb slice of an H100": 1},
    "mig-renamed": {"time-slice of a 1g.10gb slice of an unknown product": 14},
    "sliced": {"time-slice of an L4, 24 GB": 4},
    "renamed": {"time-slice of an L4, 24 GB": 4},
    "surplus": {"time-slice of an L4, 24 GB": 4},
    "mps": {"MPS share of an H100, 20 GB": 32},
    "hami": {"HAMi share of an A100, 8 GB": 20},
    "hami-sick": {"HAMi share of an A100, 8 GB": 10},
    "hami-older": {"HAMi share of an L40S, 12 GB": 8},
    "hami-gone": {"L40S, 48 GB": 2},
    "hami-ascend": {"HAMi share of a 910B4, 8 GB": 8},
    "gke": {"A100, 40 GB": 8},
    "gke-mig": {"1g.10gb slice of an A100": 7},
    "gke-shared": {"time-slice of an L4, 24 GB": 4},
    "karpenter": {"A100, 80 GB": 8},
    "karpenter-total": {"L4, 24 GB": 4},
    "karpenter-fraction": {"L4, 6 GB": 1},
    "eks": {"H200, 141 GB": 8},
    "aks": {"A100, 80 GB": 1},
    "aks-vague": {"A100, 40 GB": 1},
    "bare": {"unknown product": 2},
    "mi300x": {"MI300X, 192 GB": 8},
    "mi325x": {"MI325X, 256 GB": 8},
    "cpx": {"cpx_nps4 partition of an MI300X, 24 GB": 64},
    "cpx-own-vram": {"cpx_nps4 partition of an MI300X, 24 GB": 64},
    "cpx-unsaid": {"1/8 partition of an MI300X, 24 GB": 64},
    "amd-named": {"cpx_nps4 partition of an MI300X, 24 GB": 32, "MI300X, 192 GB": 4},
    "amd-in-key": {"MI210, 64 GB": 4},
    "910a": {"910A, 32 GB": 8},
    "910b3": {"910B3, 64 GB": 8},
    "910b4": {"910B4, 32 GB": 8},
    "910b4-1": {"910B4-1, 64 GB": 8},
    "a3": {"910C, 64 GB": 16},
    "950": {"950PR, 128 GB": 8},
    "310p": {"310P3, 24 GB": 8},
    "vnpu": {"5c.1cpu.16g slice of a 910B3": 8},
    "vnpu-unsized": {"1c slice of a 310P3": 7},
    "cce": {"910B": 8},
    "b60": {"Arc Pro B60, 24 GB": 2},
    "b60-shared": {"time-slice of an Arc Pro B60, 24 GB": 20},
    "max": {"Max 1550, 64 GB": 4},
    "musa": {"unknown product": 8},
    "cpu": {},
}


@pytest.mark.parametrize("name", OFFERED)
def test_a_node_offers(name):
    node_devices = devices.read_node_devices(NODES[name], [], TABLE)
    assert (fleet.summary(node_devices), node_devices.notes) == (OFFERED[name], ())


@pytest.mark.parametrize(
    ("name", "platform", "memory", "fp8"),
    [
        ("h100", "cuda", 81559 * MI, True),
        ("a100-80", "cuda", 80 * GI, False),
        ("unlisted", "cuda", 46068 * MI, False),
        ("unlisted-fp8", "cuda", 97871 * MI, True),
        ("mig-single", "cuda", 4864 * MI, False),
        ("gke-mig", "cuda", 10 * GB, False),
        ("mps", "cuda", 81559 * MI // 4, True),
        ("bare", "cuda", None, None),
        ("mi300x", "rocm", 192 * GI, True),
        ("910b3", "npu", 64 * GI, False),
        ("310p", "npu", 21527 * MI, False),
        ("b60", "xpu", 24480 * MI, False),
        ("musa", "musa", None, None),
    ],
)
def test_an_offer_has_the_bytes_that_the_driver_gives(name, platform, memory, fp8):
    offer = fleet.offer(NODES[name])
    assert (offer.platform, offer.memory, offer.fp8) == (platform, memory, fp8)
    assert (offer.pool, offer.selector) == (offer.resource, None)


def test_identical_nodes_make_one_offer():
    other = nvidia("NVIDIA-H100-80GB-HBM3", 81559, 3, count=4, clique="7b968a6d.1")
    assert {fleet.offer(other), fleet.offer(NODES["h100"])} == {fleet.offer(other)}


@pytest.mark.parametrize("key", ["nvidia.com/gpu.clique", "huawei.com/topotree.superpodid"])
def test_a_fabric_label_is_the_domain(key):
    assert devices.read_node_devices(node({}, {key: "7b96.1"}), [], TABLE).domain == "7b96.1"


AILING = copy.deepcopy(NODES["910b3"])
AILING["status"]["allocatable"][ASCEND] = "7"
TWO_KINDS = {
    f"{AMD}.{key}": "4" for key in ("product-name.MI300X", "product-name.MI210", "vram.192G", "vram.64G")
}


@pytest.mark.parametrize(
    ("body", "offered", "note"),
    [
        (
            nvidia("NVIDIA-L4", "lots"),
            {"L4, 24 GB": 8},
            "has the unreadable label nvidia.com/gpu.memory=lots",
        ),
        (nvidia("NVIDIA-A40", "-1"), {"A40": 8}, "gpu.memory=-1"),
        (nvidia("NVIDIA-A40", 48 * GI), {"A40": 8}, "gpu.memory=51539607552"),
        (nvidia("NVIDIA-A40", 48), {"A40": 8}, "gpu.memory=48"),
        (nvidia("NVIDIA-L4", 23034, count="1e3"), {"L4, 24 GB": 8}, "gpu.count=1e3"),
        (nvidia("NVIDIA-L4", 23034, sharing_strategy="yes"), {"L4, 24 GB": 8}, "sharing-strategy=yes"),
        (nvidia("\x1b[2J", 23034), {"unknown product, 24 GB": 8}, "gpu.product=?[2J"),
        (nvidia("A100-SXM4-40GB-MIG-INVALID", 0, count=0), {}, "has an invalid MIG layout"),
        (node({GPU: "many", AMD: 1}), {"unknown product": 1}, "unreadable allocatable nvidia.com/gpu=many"),
        (node({GPU: 10}, None, {REGISTER: "[{"}), {"HAMi share of an unknown product": 10}, REGISTER),
        (node({GPU: 10}, None, {REGISTER: "GPU-0,10,23034,100,L4,0,false:"}), {}, "HAMi finds healthy"),
        (node({AMD: 8}, TWO_KINDS), {"unknown product, 64 GB": 8}, "several products behind amd.com/gpu"),
        (node({"huawei.com/npu-core": 160}), {}, "offers huawei.com/npu-core, which"),
        (NODES["b60-and-integrated"], {"Arc Pro B60, 24 GB": 2}, "only an integrated GPU behind"),
        (AILING, {"910B3, 64 GB": 7}, "has 1 of its 8 huawei.com/Ascend910 out of service"),
    ],
)
def test_a_malformed_node_loses_only_what_cannot_be_trusted(body, offered, note):
    node_devices = devices.read_node_devices(body, [], TABLE)
    assert fleet.summary(node_devices) == offered
    assert [note in text for text in node_devices.notes] == [True]


JUNK = [
    *(
        "",
        " ",
        "0",
        "-1",
        "1.5",
        "1e99",
        "9" * 5000,
        "²",
        "NaN",
        "-MIG-",
        "x-MIG-0g.0gb",
        "-SHARED",
        "{value}",
    ),
    *(
        "[" * 5000,
        "[1]",
        '[{"count": 0}]',
        ",,:",
        "é\n",
        "Unknown",
        "cpx",
        "mps",
        "80GB",
        "NVIDIA",
        "1",
        "99999",
    ),
    *(None, True, 7, 1.5, [], ["x"], [{}], {}, {"string": 1}),
]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_no_junk_in_a_node_or_its_slices_raises():
    chance = random.Random(3)
    labels = [pair for body in NODES.values() for pair in body["metadata"]["labels"].items()]
    mig = fleet.device("m", "9984Mi", profile="1g.10gb") | {"consumesCounters": [{"counterSet": "g"}]}
    intel = fleet.device("i", "0", pciId="0xe211", health="Healthy") | {"taints": [{"effect": "None"}]}
    slices = [
        fleet.resource_slice("gpu.nvidia.com", fleet.h100("g"), mig),
        fleet.resource_slice("gpu.intel.com", intel),
    ]
    for _ in range(600):
        body, published = copy.deepcopy([chance.choice(list(NODES.values())), slices])
        body["metadata"]["labels"].update(chance.sample(labels, 4))
        for holder, key in chance.sample(
            [*places(body), *(p for resource_slice in published for p in places(resource_slice))], 5
        ):
            holder[key] = chance.choice(JUNK)
        node_devices = devices.read_node_devices(body, published, TABLE)
        assert all(note.isprintable() and len(note) < 200 for note in node_devices.notes)
        assert set(node_devices.pool_by_device.values()) <= {offer.pool for offer in node_devices.counts}
        for offer, count in node_devices.counts.items():
            assert count > 0
            assert offer.memory is None or 0 < offer.memory <= 4096 * GI
            assert devices.describe(offer).isprintable()
