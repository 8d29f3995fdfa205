"""What accelerators a node offers, and whether they are what a pipeline asks for."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from omnistage_api import Json, base
from omnistage_api.platforms import VENDORS, Platform


class Table(base.CamelModel):
    pass


class Offer(NamedTuple):
    platform: Platform
    resource: str
    pool: str
    product: str | None = None
    memory: int | None = None
    fp8: bool | None = None
    shared: bool = False
    selector: str | None = None


class Stock(NamedTuple):
    counts: Mapping[Offer, int]
    devices: Mapping[tuple[str, str, str], str]
    notes: tuple[str, ...]
    domain: str | None


def stock(node: Json, slices: Sequence[Json], table: Table) -> Stock:
    labels = node["metadata"].get("labels") or {}
    allocatable = (node.get("status") or {}).get("allocatable") or {}
    name = labels.get("nvidia.com/gpu.product") or labels.get("node.kubernetes.io/npu.chip.name")
    product = name.removeprefix("NVIDIA-").split("-")[0] if name else None
    written = labels.get("nvidia.com/gpu.memory", "")
    memory = int(written) << 20 if written.isdecimal() else None
    if found := re.fullmatch(r"(\d+)G", labels.get("mind-cluster/npu-chip-memory", "")):
        memory = int(found[1]) << 30
    counts = {
        Offer(platform, resource, resource, product, memory): int(allocatable[resource])
        for platform, vendor in VENDORS.items()
        for resource in vendor.resources
        if str(allocatable.get(resource)).isdecimal() and int(allocatable[resource])
    }
    return Stock(counts, {}, (), labels.get("nvidia.com/gpu.clique"))


def is_product(offer: Offer, name: str) -> bool:
    return (offer.product or "").lower() == name.lower()


def has_memory(offer: Offer, wanted: int) -> bool:
    return offer.memory is not None and offer.memory * 1.08 >= wanted


def count_obstacle(offer: Offer, count: int) -> str | None:
    return None


def describe(offer: Offer) -> str:
    return (offer.product or "unknown product") + (f", {size(offer.memory)}" if offer.memory else "")


def size(bytes_: int) -> str:
    return f"{round(bytes_ / 2**30)} GB"


def limits(offer: Offer, count: int) -> dict[str, str]:
    return {offer.resource: str(count)}


def default_resource(platform: Platform, table: Table) -> str:
    return VENDORS[platform].resources[0]


def wanted_terms(platform: Platform, products: Sequence[str], min_memory: int, table: Table) -> list[Json]:
    return []


def architectures(platform: Platform, table: Table) -> tuple[str, ...]:
    return ("amd64", "arm64") if platform in ("cuda", "npu", "cpu") else ("amd64",)
