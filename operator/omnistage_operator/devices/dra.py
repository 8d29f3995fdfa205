"""Reads the devices that a node's DRA drivers publish in ResourceSlices.

Identical devices are grouped into one pool. Each pool becomes an `Offer`, with the CEL expression that
selects its devices in a ResourceClaim.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_api import Json
from omnistage_api.platforms import Platform
from omnistage_operator.devices import identification, integrated, lenient, sizes
from omnistage_operator.devices.labels import DeviceInfo, NodeLabels
from omnistage_operator.devices.offers import Offer
from omnistage_operator.devices.tables import PCI, DraDriverRow, Values, VendorRows

DraDeviceId: TypeAlias = tuple[str, str, str]
"""A device's driver, the driver's pool and the device's name, as in a ResourceClaim's allocation."""

_BLOCKING_TAINT_EFFECTS = ("NoSchedule", "NoExecute")


class PublishedDevices(NamedTuple):
    """The usable devices of one DRA driver on one node."""

    counts: dict[Offer, int]
    pool_by_device: dict[DraDeviceId, str]
    """The `Offer.pool` that each device is counted in."""


class _PoolKey(NamedTuple):
    """What the devices of one pool have in common, as their driver writes it.

    The fields are joined into `Offer.pool`, which is recorded on ResourceClaims, so their order is fixed.
    """

    device_class: str
    product: str | None
    pci_id: str | None
    part: str | None
    memory: int | None

    @property
    def attribute_values(self) -> tuple[str | None, ...]:
        """The values of the attributes that `_identifying_attributes` names."""
        return self.product, self.pci_id, self.part

    @property
    def normalized_pci_id(self) -> str:
        return (self.pci_id or "").lower().removeprefix("0x")


class _Device(NamedTuple):
    id: DraDeviceId
    attributes: dict[str, str]
    memory: int | None
    tainted: bool
    counter_sets: frozenset[tuple[str, str]]
    """The counter sets that the device consumes. Devices that share a counter set are different ways to
    divide one card."""

    def has_any(self, values: Values) -> bool:
        """Return whether any of its attributes has one of the values listed for that attribute."""
        return any(self.attributes.get(key) in listed for key, listed in values.items())


def read_slices(
    slices: Sequence[Json],
    driver_name: str,
    platform: Platform,
    vendor: VendorRows,
    labels: NodeLabels,
    notes: list[str],
) -> PublishedDevices:
    """Return the usable devices of one driver. Why a device is skipped is appended to `notes`."""
    driver = vendor.drivers[driver_name]
    by_id = {device.id: device for device in _read_devices(slices, driver_name, driver, notes)}
    devices = [device for device in by_id.values() if not device.has_any(driver.foreign)]
    usable = [device for device in devices if not device.tainted and not device.has_any(driver.unhealthy)]
    if unusable := len(devices) - len(usable):
        notes.append(f"has {unusable} of its {len(devices)} {driver_name} devices tainted or unhealthy")

    parent_cards = _parent_cards(devices, driver, vendor)
    pools: dict[_PoolKey, list[_Device]] = defaultdict(list)
    for device in usable:
        if device.id not in parent_cards:
            pools[_pool_key(device, driver_name, driver, vendor)].append(device)

    # kube-scheduler knows about taints, but not what a driver means by its attributes.
    unhealthy_values = {
        key: values
        for key, values in driver.unhealthy.items()
        if any(device.has_any({key: values}) for device in devices)
    }
    counts: dict[Offer, int] = {}
    pool_by_device: dict[DraDeviceId, str] = {}
    for key in sorted(pools, key=str):
        offer = _offer(key, pools[key][0], platform, vendor, driver, labels)
        if _is_integrated(key, offer, pools, vendor):
            notes.append(f"has an integrated GPU among its {driver_name} devices, which is not used")
            continue
        same_class = [other for other in pools if other.device_class == key.device_class]
        conditions = _selector_conditions(key, same_class, unhealthy_values, driver_name, driver)
        offer = offer._replace(selector=" && ".join(conditions))
        counts[offer] = len(pools[key])
        pool_by_device.update({device.id: offer.pool for device in pools[key]})

    # A slice that is created on demand takes its whole card out of the pool.
    for device in usable:
        card = parent_cards.get(device.id)
        if card is not None and card in pool_by_device:
            pool_by_device[device.id] = pool_by_device[card]
    return PublishedDevices(counts, pool_by_device)


def _read_devices(
    slices: Sequence[Json], driver_name: str, driver: DraDriverRow, notes: list[str]
) -> Iterator[_Device]:
    """Yield the devices in the newest generation of each of the driver's pools, if it is fully published."""
    specs_by_pool: dict[str, list[Json]] = defaultdict(list)
    for resource_slice in slices:
        spec = lenient.mapping(resource_slice, "spec")
        if spec.get("driver") == driver_name:
            specs_by_pool[lenient.text(lenient.mapping(spec, "pool").get("name"))].append(spec)
    for pool, specs in sorted(specs_by_pool.items()):
        newest = max(_pool_number(spec, "generation") for spec in specs)
        current = [spec for spec in specs if _pool_number(spec, "generation") == newest]
        if len(current) < _pool_number(current[0], "resourceSliceCount"):
            notes.append(
                f"has published only some of the ResourceSlices of its pool {lenient.printable(pool)}"
            )
            continue
        for spec in current:
            for body in lenient.mappings(spec.get("devices")):
                if name := lenient.text(body.get("name")):
                    # The v1beta1 API has a device's fields under `basic`.
                    fields = lenient.mapping(body, "basic") or body
                    yield _read_device((driver_name, pool, name), fields, driver, notes)


def _pool_number(spec: Json, field: str) -> int:
    return lenient.whole_number(lenient.mapping(spec, "pool").get(field)) or 0


def _read_device(device_id: DraDeviceId, body: Json, driver: DraDriverRow, notes: list[str]) -> _Device:
    driver_name, pool, _ = device_id
    attributes = {}
    for key, value in _without_domain(body, "attributes", driver_name).items():
        text = value.get("string", value.get("version"))
        if isinstance(text, str):
            attributes[key] = text

    memory = None
    capacity = _without_domain(body, "capacity", driver_name)
    written_memory = capacity.get(driver.memory or "", {}).get("value")
    if written_memory is not None:
        memory = lenient.quantity(written_memory)
        if memory != 0 and not sizes.is_device_memory(memory):
            notes.append(
                f"has a {driver_name} device with the unreadable memory {lenient.printable(written_memory)}"
            )

    taints = lenient.mappings(body.get("taints"))
    tainted = any(taint.get("effect") in _BLOCKING_TAINT_EFFECTS for taint in taints)
    consumed = lenient.mappings(body.get("consumesCounters"))
    counter_sets = frozenset((pool, lenient.text(entry.get("counterSet"))) for entry in consumed)
    return _Device(device_id, attributes, memory, tainted, counter_sets)


def _without_domain(body: Json, field: str, driver_name: str) -> dict[str, Json]:
    """Return a device's attributes or capacities, without the optional driver prefix in their names."""
    return {
        str(key).removeprefix(f"{driver_name}/"): value
        for key, value in lenient.mapping(body, field).items()
        if isinstance(value, dict)
    }


def _is_part(device: _Device, driver: DraDriverRow, vendor: VendorRows) -> bool:
    return identification.parse_part(device.attributes.get(driver.part or ""), vendor) is not None


def _parent_cards(
    devices: Sequence[_Device], driver: DraDriverRow, vendor: VendorRows
) -> dict[DraDeviceId, DraDeviceId]:
    """Return the card of each slice or partition whose card is also published as a whole device."""
    parts = [device for device in devices if _is_part(device, driver, vendor)]
    cards = [device for device in devices if not _is_part(device, driver, vendor)]
    card_by_counter_set = {counter_set: card.id for card in cards for counter_set in card.counter_sets}
    parents = {}
    for part in parts:
        if shared := part.counter_sets & card_by_counter_set.keys():
            parents[part.id] = card_by_counter_set[min(shared)]
    return parents


def _identifying_attributes(driver: DraDriverRow) -> tuple[str | None, ...]:
    """Return the names of the attributes that tell one pool from another."""
    return driver.product, driver.pci_id, driver.part


def _pool_key(device: _Device, driver_name: str, driver: DraDriverRow, vendor: VendorRows) -> _PoolKey:
    part_class = driver.part_class if _is_part(device, driver, vendor) else None
    product, pci_id, part = (device.attributes.get(key or "") for key in _identifying_attributes(driver))
    return _PoolKey(part_class or driver.device_class or driver_name, product, pci_id, part, device.memory)


def _is_integrated(key: _PoolKey, offer: Offer, all_keys: Iterable[_PoolKey], vendor: VendorRows) -> bool:
    # A driver that cannot read memory gives 0 for every device. If another device reports a real figure, 0
    # means that this device has no memory of its own.
    has_no_memory = key.memory == 0 and offer.memory is None and any(other.memory for other in all_keys)
    return has_no_memory or integrated.is_integrated(key.normalized_pci_id, vendor)


def _offer(
    key: _PoolKey,
    sample: _Device,
    platform: Platform,
    vendor: VendorRows,
    driver: DraDriverRow,
    labels: NodeLabels,
) -> Offer:
    """Return the offer of a pool, without its selector. `sample` is any device of the pool."""
    memory = key.memory if sizes.is_device_memory(key.memory) else None
    version_numbers = re.findall(r"[0-9]{1,4}", sample.attributes.get(driver.compute or "", ""))
    compute = tuple(map(int, version_numbers[:2])) if len(version_numbers) > 1 else ()
    products = (lenient.printable(key.product),) if key.product and key.product != "Unknown" else ()
    pci_ids = (key.normalized_pci_id,) if key.pci_id else ()
    driver_major = lenient.major_version(sample.attributes.get(driver.driver_version or "", ""))
    readings = [
        DeviceInfo(pci_ids, spelling=PCI, listed=True),
        DeviceInfo(products, memory=memory, compute=compute, driver=driver_major),
    ]
    # The node's labels fill in what the DRA driver does not say.
    if not products and not pci_ids:
        readings += labels.readings(vendor)
    elif not driver_major:
        readings += [DeviceInfo(driver=reading.driver) for reading in labels.readings(vendor)]

    match = identification.identify(readings, vendor)
    offer = identification.whole_card_offer(platform, key.device_class, vendor, match, readings)
    if part := identification.parse_part(key.part and lenient.printable(key.part), vendor):
        offer = identification.part_offer(offer, part, vendor, match)
        # A node's label may give the whole card's memory, but a device's capacity is certainly its own.
        if memory and memory != offer.memory:
            offer = offer._replace(memory=memory, rated=identification.rated_size(memory))
    return offer._replace(pool="/".join("-" if field is None else str(field) for field in key))


def _selector_conditions(
    key: _PoolKey,
    same_class: Sequence[_PoolKey],
    unhealthy_values: Values,
    driver_name: str,
    driver: DraDriverRow,
) -> Iterator[str]:
    """Yield the CEL conditions that tell the pool's devices from the others of their DeviceClass."""
    attributes = f"device.attributes[{_cel_literal(driver_name)}]"
    capacity = f"device.capacity[{_cel_literal(driver_name)}]"
    for index, attribute in enumerate(_identifying_attributes(driver)):
        value = key.attribute_values[index]
        if any(other.attribute_values[index] != value for other in same_class):
            test = None if value is None else f" == {_cel_literal(value)}"
            yield _cel_condition(attributes, attribute, test)
    if any(other.memory != key.memory for other in same_class):
        test = None if key.memory is None else f'.compareTo(quantity("{key.memory}")) == 0'
        yield _cel_condition(capacity, driver.memory, test)
    for attribute, values in unhealthy_values.items():
        is_unhealthy = _cel_condition(attributes, attribute, f" in {_cel_literal(values)}")
        yield f"!({is_unhealthy})"


def _cel_condition(entries: str, key: str | None, test: str | None) -> str:
    """Return CEL for an entry that passes the test or, with no test, for the entry's absence.

    The lookup is guarded, because a lookup that fails on any device aborts the allocation.
    """
    is_present = f"{_cel_literal(key)} in {entries}"
    return f"{is_present} && {entries}[{_cel_literal(key)}]{test}" if test else f"!({is_present})"


def _cel_literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
