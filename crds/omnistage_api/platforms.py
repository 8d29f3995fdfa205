"""The kinds of hardware that a stage can run on. A new vendor is a new row."""

from typing import Literal, NamedTuple

Platform = Literal["cuda", "rocm", "npu", "xpu", "musa", "cpu"]


class Vendor(NamedTuple):
    """How Kubernetes offers one vendor's devices, and how a process selects among them."""

    resources: tuple[str, ...]
    """The extended resources under which its device plugins offer whole devices."""
    visibility: str
    """The environment variable that restricts a process to some of the devices."""


VENDORS: dict[Platform, Vendor] = {
    "cuda": Vendor(("nvidia.com/gpu",), "CUDA_VISIBLE_DEVICES"),
    "rocm": Vendor(("amd.com/gpu",), "CUDA_VISIBLE_DEVICES"),
    "npu": Vendor(
        ("huawei.com/Ascend910", "huawei.com/npu", "huawei.com/ascend-1980"), "ASCEND_RT_VISIBLE_DEVICES"
    ),
    "xpu": Vendor(("gpu.intel.com/xe", "gpu.intel.com/i915"), "ZE_AFFINITY_MASK"),
    "musa": Vendor(("mthreads.com/gpu",), "MUSA_VISIBLE_DEVICES"),
}

DEVICE_RESOURCES = frozenset(resource for vendor in VENDORS.values() for resource in vendor.resources)
