"""How an offer matches product names, memory sizes and device counts."""

import pytest

from omnistage_operator import devices
from tests.support.devices import fleet
from tests.support.devices.fleet import GB, GI, MI, NODES


@pytest.mark.parametrize(
    ("name", "matching", "others"),
    [
        (
            "h100",
            "h100|H100-80GB|NVIDIA H100 80GB HBM3|H100 SXM5|h100 80 GB",
            "H10|H100 PCIe|H100 NVL|H100-94GB||NVIDIA",
        ),
        ("h100-nvl", "H100|H100 NVL", "H100-80GB|NVIDIA-H100-80GB-HBM3"),
        ("h200", "H200|nvidia-h200-141gb", "H20|GH200"),
        ("h20", "H20", "H200|H20-3e"),
        ("gb200", "GB200", "B200"),
        ("a100-40", "A100|a100-40gb|A100-SXM4-40GB", "A10|A100-80GB|A100-PCIE-40GB"),
        ("aks-vague", "A100", "A100-40GB|A100-80GB|A100 PCIe"),
        ("l40s", "l40s", "L4|L40"),
        ("l4", "L4|NVIDIA-L4|L4 24GB", "L40S|1g.5gb"),
        ("4090", "RTX 4090|rtx4090|4090|GeForce RTX 4090", "RTX|RTX 4090 D"),
        ("unlisted", "a40|NVIDIA A40|A40-48GB", "A4|A400"),
        ("unlisted-fp8", "GH200|NVIDIA-GH200-480GB", "H200"),
        (
            "mig-single",
            "1g.5gb|MIG-1g.5gb|A100 1g.5gb|A100-SXM4-40GB-MIG-1g.5gb",
            "A100|A100-40GB|H100 1g.5gb|11g.5gb",
        ),
        ("sliced", "L4|NVIDIA-L4-SHARED", "L40S"),
        ("hami", "A100|A100-80GB", "A100-40GB"),
        ("mi300x", "mi300x|AMD Instinct MI300X|AMD_Instinct_MI300X_VF", "MI300|MI300A"),
        ("cpx", "cpx_nps4|MI300X CPX-NPS4", "MI300X|cpx_nps1"),
        ("910b4", "910b4|Ascend910B4|Ascend 910B|A2", "910B4-1|910B3|910|910C"),
        ("910b4-1", "910B4-1", "910B4"),
        ("a3", "910C|A3|Ascend910", "910B|910A"),
        ("cce", "910B", "910B3"),
        ("b60", "B60|Intel Arc Pro B60", "B6|Pro"),
        ("max", "Max_1550|Intel Data Center GPU Max 1550", "Max|Max 1100"),
        ("bare", "", "H100|unknown product|"),
    ],
)
def test_products_match_by_whole_name(name, matching, others):
    offer, expected = fleet.offer(NODES[name]), [product for product in matching.split("|") if product]
    assert [
        product for product in expected + others.split("|") if devices.is_product(offer, product)
    ] == expected


@pytest.mark.parametrize(
    ("name", "gigabytes"),
    {
        **{"h100": 80, "h200": 141, "h20": 96, "l4": 24, "l40s": 48, "t4": 16, "a100-40": 40, "unlisted": 48},
        **{"mig-single": 5, "gke-mig": 10, "mps": 20, "mi300x": 192, "cpx": 24, "910b3": 64, "b60": 24},
    }.items(),
)
def test_a_card_has_its_rated_memory_and_no_more(name, gigabytes):
    offer = fleet.offer(NODES[name])
    assert devices.has_memory(offer, gigabytes * GI)
    assert devices.has_memory(offer, gigabytes * GB)
    assert not devices.has_memory(offer, (gigabytes + 1) * GI)


def test_unknown_memory_meets_no_minimum():
    assert not devices.has_memory(fleet.offer(NODES["bare"]), 1)


@pytest.mark.parametrize(
    ("bytes_", "said"),
    [
        *((size, "80 GB") for size in (80 * GI, 80 * GB, 81559 * MI)),
        *((size, "24 GB") for size in (23034 * MI, 23028 * MI, 22888 * MI, 24564 * MI)),
        (60 * GI, "60 GB"),
        (183359 * MI, "180 GB"),
        (512 * MI, "512 MB"),
    ],
)
def test_sizes_are_formatted_as_rated_sizes(bytes_, said):
    assert devices.format_size(bytes_) == said


@pytest.mark.parametrize(
    ("name", "allowed", "obstacle"),
    [
        ("h100", range(1, 17), None),
        ("cpx", range(1, 17), None),
        ("sliced", [1], "offers time-slices, which are not separate devices"),
        ("b60-shared", [1], "offers time-slices, which are not separate devices"),
        ("mps", [1], "offers MPS shares, which are not separate devices"),
        ("hami", range(1, 17), None),
        ("hami-ascend", [*range(1, 9), 10, 12, 14, 16], None),
        ("mig-single", [1], "offers 1g.5gb slices, of which a pod can use only one"),
        ("vnpu", [1], "offers 5c.1cpu.16g slices, of which a pod can use only one"),
        ("910a", [1, 2, 4, 8], "gives a pod 1, 2, 4 or 8 of its devices, never 3"),
        ("910b3", [*range(1, 9), 10, 12, 14, 16], None),
        ("a3", [1, *range(2, 17, 2)], "gives a pod 1, 2, 4, 6, 8, 10, 12, 14 or 16 of its devices, never 3"),
    ],
)
def test_how_many_a_pod_may_take(name, allowed, obstacle):
    offer = fleet.offer(NODES[name])
    assert [count for count in range(17) if not devices.count_mismatch(offer, count)] == [0, *allowed]
    assert devices.count_mismatch(offer, 3) == obstacle


@pytest.mark.parametrize(
    ("name", "count", "limits"),
    [
        ("h100", 4, {"nvidia.com/gpu": "4"}),
        ("h100", 0, {}),
        ("renamed", 1, {"nvidia.com/gpu.shared": "1"}),
        ("hami", 1, {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "8192"}),
        ("hami-gone", 2, {"nvidia.com/gpu": "2"}),
        ("hami-ascend", 1, {"huawei.com/Ascend910B4": "1", "huawei.com/Ascend910B4-memory": "8192"}),
    ],
)
def test_what_a_container_asks_for(name, count, limits):
    assert devices.container_limits(fleet.offer(NODES[name]), count) == limits
