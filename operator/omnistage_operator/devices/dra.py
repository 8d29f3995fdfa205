"""What a node's ResourceSlices offer: like devices gathered into pools, each with the CEL that picks it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.platforms import Platform
from omnistage_operator.devices import identification, integrated, lenient, sizes
from omnistage_operator.devices.labels import DeviceInfo, NodeLabels
from omnistage_operator.devices.offers import Offer
from omnistage_operator.devices.tables import PCI, DraDriverRow, Values, VendorRows

DraDeviceId = tuple[str, str, str]

_BARRING_EFFECTS = ("NoSchedule", "NoExecute")


class PublishedDevices(NamedTuple):
    """The size of each of a driver's pools, and the pool of each device."""

    counts: dict[Offer, int]
    devices: dict[DraDeviceId, str]


class _Kind(NamedTuple):
    """What devices of one pool have in common, as their driver writes it."""

    device_class: str
    product: str | None
    pci_id: str | None
    part: str | None
    memory: int | None


class _Device(NamedTuple):
    id: DraDeviceId
    attributes: dict[str, str]
    memory: int | None
    tainted: bool
    counters: frozenset[tuple[str, str]]
    """The counter sets that it draws on. Devices that share one are ways to cut the same card."""


def read_slices(
    slices: Sequence[Json],
    name: str,
    platform: Platform,
    vendor: VendorRows,
    labels: NodeLabels,
    notes: list[str],
) -> PublishedDevices:
    """The usable devices of the driver of that name."""
    driver = vendor.drivers[name]
    listed = {each.id: each for each in _devices(slices, name, driver, notes)}.values()
    ours = [each for each in listed if not _has(each, driver.foreign)]
    usable = [each for each in ours if not each.tainted and not _has(each, driver.unhealthy)]
    if len(usable) < len(ours):
        notes.append(f"has {len(ours) - len(usable)} of its {len(ours)} {name} devices tainted or unhealthy")
    whole = {key: each for each in ours if not _is_part(each, driver, vendor) for key in each.counters}
    pools: dict[_Kind, list[_Device]] = defaultdict(list)
    overlapping = {}
    for each in usable:
        card = next((whole[key] for key in sorted(each.counters) if key in whole), None)
        if card and _is_part(each, driver, vendor):
            overlapping[each.id] = card.id
        else:
            pools[_kind(each, name, driver, vendor)].append(each)
    # The scheduler knows of taints, but not what a driver means by its attributes.
    shunned = {
        key: values
        for key, values in driver.unhealthy.items()
        if any(_has(each, {key: values}) for each in ours)
    }
    result = PublishedDevices({}, {})
    for kind in sorted(pools, key=str):
        offer = _offer(kind, pools[kind][0], platform, vendor, driver, labels)
        if _is_integrated(kind, offer, pools, vendor):
            notes.append(f"has an integrated GPU among its {name} devices, which is not used")
            continue
        rivals = [other for other in pools if other.device_class == kind.device_class]
        offer = offer._replace(selector=" && ".join(_tests(kind, rivals, shunned, name, driver)))
        result.counts[offer] = len(pools[kind])
        result.devices.update({each.id: offer.pool for each in pools[kind]})
    # A slice that is cut on demand takes its card out of the pool.
    result.devices.update(
        {key: result.devices[card] for key, card in overlapping.items() if card in result.devices}
    )
    return result


def _devices(slices: Sequence[Json], name: str, driver: DraDriverRow, notes: list[str]) -> Iterator[_Device]:
    by_pool: dict[str, list[Json]] = defaultdict(list)
    for spec in (lenient.mapping(each, "spec") for each in slices):
        if spec.get("driver") == name:
            by_pool[lenient.text(lenient.mapping(spec, "pool").get("name"))].append(spec)
    for pool, specs in sorted(by_pool.items()):
        newest = max(_pool_number(spec, "generation") for spec in specs)
        current = [spec for spec in specs if _pool_number(spec, "generation") == newest]
        if len(current) < _pool_number(current[0], "resourceSliceCount"):
            notes.append(
                f"has published only some of the ResourceSlices of its pool {lenient.printable(pool)}"
            )
            continue
        for body in (device for spec in current for device in lenient.mappings(spec.get("devices"))):
            if device := lenient.text(body.get("name")):
                yield _device((name, pool, device), lenient.mapping(body, "basic") or body, driver, notes)


def _pool_number(spec: Json, field: str) -> int:
    return lenient.whole_number(lenient.mapping(spec, "pool").get(field)) or 0


def _device(id_: DraDeviceId, body: Json, driver: DraDriverRow, notes: list[str]) -> _Device:
    name, pool, _ = id_
    attributes = {
        key: text
        for key, value in _unqualified(body, "attributes", name).items()
        if isinstance(text := value.get("string", value.get("version")), str)
    }
    written = _unqualified(body, "capacity", name).get(driver.memory or "", {}).get("value")
    memory = None if written is None else lenient.quantity(written)
    if written is not None and memory != 0 and not _plausible(memory):
        notes.append(f"has a {name} device with the unreadable memory {lenient.printable(written)}")
    tainted = any(taint.get("effect") in _BARRING_EFFECTS for taint in lenient.mappings(body.get("taints")))
    counters = (
        lenient.text(each.get("counterSet")) for each in lenient.mappings(body.get("consumesCounters"))
    )
    return _Device(id_, attributes, memory, tainted, frozenset((pool, each) for each in counters))


def _unqualified(body: Json, field: str, driver: str) -> dict[str, Json]:
    entries = lenient.mapping(body, field).items()
    return {str(key).removeprefix(f"{driver}/"): value for key, value in entries if isinstance(value, dict)}


def _plausible(memory: int | None) -> bool:
    return memory is not None and sizes.SMALLEST <= memory <= sizes.LARGEST


def _has(device: _Device, values: Values) -> bool:
    return any(device.attributes.get(key) in listed for key, listed in values.items())


def _is_part(device: _Device, driver: DraDriverRow, vendor: VendorRows) -> bool:
    return identification.part_of(device.attributes.get(driver.part or ""), vendor) is not None


def _kind(device: _Device, name: str, driver: DraDriverRow, vendor: VendorRows) -> _Kind:
    own_class = driver.part_class if _is_part(device, driver, vendor) else None
    product, pci_id, part = (device.attributes.get(key or "") for key in _telling(driver))
    return _Kind(own_class or driver.device_class or name, product, pci_id, part, device.memory)


def _is_integrated(kind: _Kind, offer: Offer, kinds: Iterable[_Kind], vendor: VendorRows) -> bool:
    """A driver that cannot read memory gives 0 for every device. Beside a real figure, 0 means none."""
    has_none = kind.memory == 0 and offer.memory is None and any(other.memory for other in kinds)
    return has_none or integrated.is_integrated(_pci_id(kind), vendor)


def _pci_id(kind: _Kind) -> str:
    return (kind.pci_id or "").lower().removeprefix("0x")


def _telling(driver: DraDriverRow) -> tuple[str | None, ...]:
    return driver.product, driver.pci_id, driver.part


def _offer(
    kind: _Kind,
    sample: _Device,
    platform: Platform,
    vendor: VendorRows,
    driver: DraDriverRow,
    labels: NodeLabels,
) -> Offer:
    memory = kind.memory if _plausible(kind.memory) else None
    version = re.findall(r"[0-9]{1,4}", sample.attributes.get(driver.compute or "", ""))
    named = (lenient.printable(kind.product),) if kind.product and kind.product != "Unknown" else ()
    compute = tuple(map(int, version[:2])) if len(version) > 1 else ()
    major = lenient.major_version(sample.attributes.get(driver.driver_version or "", ""))
    readings = [
        DeviceInfo((_pci_id(kind),) if kind.pci_id else (), PCI, listed=True),
        DeviceInfo(named, memory=memory, compute=compute, driver=major),
    ]
    if not named and not kind.pci_id:
        readings += labels.readings(vendor)
    elif not major:
        readings += [DeviceInfo(driver=each.driver) for each in labels.readings(vendor)]
    identity = identification.identify(readings, vendor)
    offer = identification.whole_card_offer(platform, kind.device_class, vendor, identity, readings)
    if part := identification.part_of(kind.part and lenient.printable(kind.part), vendor):
        offer = identification.part_offer(offer, part, vendor, identity)
        if memory:
            # Unlike a node's label, a device's capacity is surely its own.
            offer = offer._replace(
                memory=memory,
                rated=offer.rated if offer.memory == memory else identification.rated_size(memory),
            )
    return offer._replace(pool="/".join("-" if each is None else str(each) for each in kind))


def _tests(
    kind: _Kind, rivals: Sequence[_Kind], shunned: Values, name: str, driver: DraDriverRow
) -> Iterator[str]:
    """Each lookup is guarded, since one that fails on any device aborts the allocation."""
    attributes, capacity = (f"device.{field}[{_cel(name)}]" for field in ("attributes", "capacity"))
    for at, key in enumerate(_telling(driver), start=1):
        if any(other[at] != kind[at] for other in rivals):
            yield _holds(attributes, key, None if kind[at] is None else f" == {_cel(kind[at])}")
    if any(other.memory != kind.memory for other in rivals):
        equal = None if kind.memory is None else f'.compareTo(quantity("{kind.memory}")) == 0'
        yield _holds(capacity, driver.memory, equal)
    for key, values in shunned.items():
        yield f"!({_holds(attributes, key, f' in {_cel(values)}')})"


def _holds(entries: str, key: str | None, test: str | None) -> str:
    """CEL for an entry that passes the test or, with no test, for its absence."""
    present = f"{_cel(key)} in {entries}"
    return f"{present} && {entries}[{_cel(key)}]{test}" if test else f"!({present})"


def _cel(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
