"""Nodes and ResourceSlices as the vendors' plugins, labellers and drivers write them."""

import json

from omnistage_operator import devices
from omnistage_operator.settings import Settings

TABLE = Settings().table
MI, GI, GB = 1 << 20, 1 << 30, 10**9
GPU, AMD, ASCEND, XE, I915 = (
    "nvidia.com/gpu",
    "amd.com/gpu",
    "huawei.com/Ascend910",
    "gpu.intel.com/xe",
    "gpu.intel.com/i915",
)
GKE, INSTANCE = "cloud.google.com/gke-accelerator", "node.kubernetes.io/instance-type"
REGISTER = "hami.io/node-nvidia-register"


def node(offered, labels=None, annotations=None):
    amounts = {"cpu": "95690m", "memory": "1056Gi", "pods": "110"} | {k: str(v) for k, v in offered.items()}
    metadata = {
        "name": "a",
        "labels": {"kubernetes.io/os": "linux"} | (labels or {}),
        "annotations": annotations,
    }
    return {"metadata": metadata, "status": {"capacity": dict(amounts), "allocatable": amounts}}


def discovered(product, memory, count=8, prefix=GPU, **more):
    values = {"product": product, "memory": memory, "count": count, "replicas": 1, "sharing-strategy": "none"}
    values |= {key.replace("_", "-"): value for key, value in more.items()}
    return {f"{prefix}.{key}": str(value) for key, value in values.items()}


def nvidia(product, memory, units=8, **more):
    return node({GPU: units}, discovered(product, memory, **more))


def karpenter(name, memory, count=1):
    values = {"name": name, "memory": memory, "count": count}
    return {f"karpenter.k8s.aws/instance-gpu-{key}": str(value) for key, value in values.items()}


def ascend(chip, memory="64G", resource=ASCEND, units=8):
    labels = {"node.kubernetes.io/npu.chip.name": chip, "accelerator": "huawei-Ascend910"}
    return node({resource: units}, labels | ({"mind-cluster/npu-chip-memory": memory} if memory else {}))


def pci(id_, count, class_="0300"):
    key = f"gpu.intel.com/device-id.{class_}-{id_}"
    return {f"{key}.present": "true", f"{key}.count": str(count)}


def register(cards, memory, product, shares=10, sick=0):
    card = {"count": shares, "devmem": memory, "devcore": 100, "type": product, "mode": "hami-core"}
    return json.dumps(
        [card | {"id": f"GPU-{n}"} | ({} if n < sick else {"health": True}) for n in range(cards)]
    )


def device(name, memory=None, **attributes):
    body = {"name": name, "attributes": {key: {"string": value} for key, value in attributes.items()}}
    return body | ({"capacity": {"memory": {"value": memory}}} if memory else {})


def h100(name):
    return device(name, "81559Mi", type="gpu", productName="NVIDIA H100 80GB HBM3")


def resource_slice(driver, *listed, generation=1, slices=1):
    pool = {"name": "a", "generation": generation, "resourceSliceCount": slices}
    return {"spec": {"driver": driver, "nodeName": "a", "pool": pool, "devices": list(listed)}}


def offer(body, *slices, table=TABLE):
    (only,) = devices.read_node_devices(body, slices, table).counts
    return only


def summary(stock):
    return {devices.describe(offer): count for offer, count in stock.counts.items()}


MI300X = {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM", "amd.com/gpu.vram": "192G"}
OLDER_REGISTER = "GPU-0,4,46068,100,NVIDIA-NVIDIA L40S,0,true:GPU-1,4,46068,100,NVIDIA-NVIDIA L40S,0,true,1:"

NODES = {
    "h100": nvidia("NVIDIA-H100-80GB-HBM3", 81559),
    "h100-nvl": nvidia("NVIDIA-H100-NVL", 95830),
    "h200": nvidia("NVIDIA-H200", 143771),
    "h20": nvidia("NVIDIA-H20", 97871),
    "gb200": nvidia("NVIDIA-GB200", 189471),
    "a100-40": nvidia("A100-SXM4-40GB", 40960),
    "a100-80": nvidia("NVIDIA-A100-80GB-PCIe", 81920),
    "t4": nvidia("Tesla-T4", 15360),
    "l4": node({GPU: 1}, discovered("NVIDIA-L4", 23034, 1) | {"nvidia.com/mig.strategy": "single"}),
    "l40s": nvidia("NVIDIA-L40S", 46068),
    "4090": nvidia("NVIDIA-GeForce-RTX-4090", 24564),
    "unlisted": nvidia("NVIDIA-A40", 46068, **{"compute.major": 8, "compute.minor": 6}),
    "unlisted-fp8": nvidia("NVIDIA-GH200-480GB", 97871, **{"compute.major": 9, "compute.minor": 0}),
    "mig-single": nvidia("A100-SXM4-40GB-MIG-1g.5gb", 4864, 56, count=56),
    "mig-shared": nvidia("A100-SXM4-40GB-MIG-1g.5gb-SHARED", 4864, 14, count=7, replicas=2),
    "mig-mixed": node(
        {GPU: 1, "nvidia.com/mig-1g.12gb": 2, "nvidia.com/mig-3g.47gb": 1, "nvidia.com/mig-2g.24gb": 0},
        discovered("NVIDIA-H100-NVL", 95830, 2)
        | discovered("NVIDIA-H100-NVL-MIG-1g.12gb", 11008, 2, "nvidia.com/mig-1g.12gb"),
    ),
    "mig-renamed": node({"nvidia.com/mig-1g.10gb.shared": 14}),
    "sliced": nvidia("NVIDIA-L4-SHARED", 23034, 4, count=1, replicas=4, sharing_strategy="time-slicing"),
    "renamed": node({f"{GPU}.shared": 4, GPU: 0}, discovered("NVIDIA-L4", 23034, 1)),
    "surplus": nvidia("NVIDIA-L4", 23034, 4, count=1),
    "mps": nvidia("NVIDIA-H100-80GB-HBM3-SHARED", 81559, 32, replicas=4, sharing_strategy="mps"),
    "hami": node({GPU: 20}, None, {REGISTER: register(2, 81920, "NVIDIA A100-SXM4-80GB")}),
    "hami-sick": node({GPU: 20}, None, {REGISTER: register(2, 81920, "NVIDIA A100-SXM4-80GB", sick=1)}),
    "hami-older": node({GPU: 8}, None, {REGISTER: OLDER_REGISTER}),
    "hami-gone": node({GPU: 2}, None, {REGISTER: OLDER_REGISTER}),
    "hami-ascend": node(
        {f"{ASCEND}B4": 8, f"{ASCEND}B4-memory": 65536},
        None,
        {"hami.io/node-register-Ascend910B4": register(2, 32768, "Ascend910B4", 4)},
    ),
    "gke": node({GPU: 8}, {GKE: "nvidia-tesla-a100"}),
    "gke-mig": node(
        {GPU: 7}, {GKE: "nvidia-a100-80gb", "cloud.google.com/gke-gpu-partition-size": "1g.10gb"}
    ),
    "gke-shared": node(
        {GPU: 4}, {GKE: "nvidia-l4", "cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"}
    ),
    "karpenter": node({GPU: 8}, karpenter("a100", 81920, 8)),
    "karpenter-total": node({GPU: 4}, karpenter("l4", 91553, 4)),
    "karpenter-fraction": node({GPU: 1}, karpenter("l4", 5722)),
    "eks": node({GPU: 8}, {INSTANCE: "p5en.48xlarge"}),
    "aks": node({GPU: 1}, {"karpenter.azure.com/sku-gpu-name": "A100", INSTANCE: "Standard_NC24ads_A100_v4"}),
    "aks-vague": node({GPU: 1}, {"karpenter.azure.com/sku-gpu-name": "A100"}),
    "bare": node({GPU: 2, "rdma/ib": "1k"}, {INSTANCE: "k3s"}),
    "mi300x": node({AMD: 8}, MI300X | {"amd.com/compute-memory-partition": "spx_nps1"}),
    "mi325x": node({AMD: 8}, {f"{AMD}.product-name": "AMD_Radeon_Graphics", f"{AMD}.device-id": "74b9"}),
    "cpx": node({AMD: 64}, MI300X | {"amd.com/gpu.compute-memory-partition": "cpx_nps4"}),
    "cpx-own-vram": node(
        {AMD: 64}, MI300X | {f"{AMD}.vram": "24G", "amd.com/compute-memory-partition": "cpx_nps4"}
    ),
    "cpx-unsaid": node({AMD: 64}, MI300X),
    "amd-named": node({"amd.com/cpx_nps4": 32, "amd.com/spx_nps1": 4}, MI300X | {f"{AMD}.vram": "24G"}),
    "amd-in-key": node(
        {AMD: 4}, {f"beta.{AMD}.product-name.AMD_Instinct_MI210": "4", f"beta.{AMD}.vram.64G": "4"}
    ),
    "910a": ascend("910ProB", "32G"),
    "910b3": ascend("910B3"),
    "910b4": ascend("910B4", None),
    "910b4-1": ascend("910B4-1"),
    "a3": ascend("Ascend910", units=16),
    "950": ascend("Ascend950PR", "128G", "huawei.com/npu"),
    "310p": ascend("310P3", None, "huawei.com/Ascend310P"),
    "vnpu": ascend("910B3", resource=f"{ASCEND}-5c.1cpu.16g"),
    "vnpu-unsized": node({"huawei.com/Ascend310P-1c": 7}),
    "cce": node({"huawei.com/ascend-1980": 8}, {"accelerator-type": "module-910b-8"}),
    "b60": node({XE: 2, "gpu.intel.com/xe_monitoring": 1, "gpu.intel.com/monitoring": 1}, pci("e211", 2)),
    "b60-shared": node({XE: 20}, pci("e211", 2)),
    "b60-and-integrated": node({XE: 2, I915: 1}, pci("e211", 2) | pci("a780", 1)),
    "max": node({I915: 4}, pci("0bd5", 4, "0380") | {"gpu.intel.com/product": "Max_1550"}),
    "musa": node({"mthreads.com/gpu": 8}),
    "cpu": node({}),
}
