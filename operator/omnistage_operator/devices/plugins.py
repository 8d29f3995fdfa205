"""Reads the devices that a node's device plugins offer.

The node's allocatable resources give the number of units. Its labels, and HAMi's annotation, say what one
unit is: a whole card, a slice or partition of one, or a share.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.platforms import VENDORS
from omnistage_operator.devices import hami, identification, integrated, lenient, sizes
from omnistage_operator.devices.identification import ProductMatch
from omnistage_operator.devices.labels import DeviceInfo, NodeLabels
from omnistage_operator.devices.offers import CardPart, Offer
from omnistage_operator.devices.tables import DeviceTable, ResourceMatch, Sharing, VendorRows


class _Allocatable(NamedTuple):
    match: ResourceMatch
    units: int


def read_offers(node: Json, labels: NodeLabels, table: DeviceTable, notes: list[str]) -> dict[Offer, int]:
    """Return the usable units of each offer on the node. Why any are skipped is appended to `notes`."""
    allocatable = _accelerator_resources(node, table, notes)
    annotations = lenient.mapping(node, "metadata", "annotations")
    counts = {}
    for resource, (match, units) in allocatable.items():
        vendor = table.vendor(match.platform)
        readings: Sequence[DeviceInfo] = labels.readings(vendor, match.part)
        if not match.part and any(reading.invalid for reading in readings):
            notes.append(f"has an invalid MIG layout, so its {resource} is not used")
            continue
        if not units:
            continue
        if match.row.skip:
            notes.append(f"offers {resource}, which {match.row.skip}")
            continue
        sibling_units = _sibling_units(resource, allocatable)
        if clause := integrated.why_unusable(readings, vendor, resource, units, sibling_units):
            notes.append(clause)
            continue
        readings = integrated.without_integrated(readings, vendor, sibling_units)
        reader = _ResourceReader(resource, match, vendor, units, sibling_units, notes)
        if hami_annotation := annotations.get(match.row.hami_annotation or ""):
            offer, usable_units = reader.hami_offer(hami_annotation, readings)
        else:
            offer = reader.offer(readings)
            usable_units = units
        if usable_units:
            counts[offer] = usable_units
    return counts


def _accelerator_resources(node: Json, table: DeviceTable, notes: list[str]) -> dict[str, _Allocatable]:
    """Return the node's allocatable resources that are accelerators, in the order of their names."""
    resources = {}
    capacity = lenient.mapping(node, "status", "capacity")
    for resource, written in lenient.mapping(node, "status", "allocatable").items():
        match = table.match(str(resource))
        if match is None:
            continue
        units = lenient.quantity(written)
        if units is None:
            notes.append(f"has the unreadable allocatable {resource}={lenient.printable(written)}")
            continue
        installed = lenient.whole_number(capacity.get(resource)) or 0
        if installed > units:
            notes.append(f"has {installed - units} of its {installed} {resource} out of service")
        resources[resource] = _Allocatable(match, units)
    return dict(sorted(resources.items()))


def _sibling_units(resource: str, allocatable: Mapping[str, _Allocatable]) -> int:
    """Return the node's units under the vendor's other standard resources, if this is a standard one."""
    platform = allocatable[resource].match.platform
    standard = VENDORS[platform].resources if platform in VENDORS else ()
    if resource not in standard:
        return 0
    return sum(allocatable[name].units for name in standard if name in allocatable and name != resource)


@dataclass
class _ResourceReader:
    """Works out the offer behind one extended resource of one node."""

    resource: str
    match: ResourceMatch
    vendor: VendorRows
    units: int
    sibling_units: int
    notes: list[str]

    def offer(self, readings: Sequence[DeviceInfo]) -> Offer:
        """Return the offer of a resource that HAMi does not manage."""
        offer, product = self._whole_cards(readings)
        part_in_name = self.match.part
        names_whole_cards = part_in_name and not identification.parse_part(part_in_name, self.vendor)
        if names_whole_cards and identification.listed_memory(product.rows):
            # These are whole cards beside partitioned ones, so the labels may give a partition's memory.
            offer, _ = self._whole_cards([reading._replace(memory=None) for reading in readings])

        own_readings = [reading for reading in readings if reading.of_named_part == bool(part_in_name)]
        mode = part_in_name or next((reading.part for reading in own_readings if reading.part), None)
        units_per_device = self._units_per_device(own_readings, mode, product)
        if part := identification.parse_part(mode, self.vendor):
            offer = identification.part_offer(offer, part, self.vendor, product)
        elif units_per_device > 1 and self.vendor.partitions:
            # This vendor partitions its cards, so more units than cards are taken to be partitions.
            part = CardPart(f"1/{units_per_device}", partition=True)
            offer = identification.part_offer(offer, part, self.vendor, product, units_per_device)
            units_per_device = 1

        sharing = next(
            (reading.sharing for reading in own_readings if reading.sharing), self.match.row.sharing
        )
        if not sharing and (self.match.shared or units_per_device > 1):
            sharing = "time-slicing"
        if not sharing:
            return offer
        shares = max(1, units_per_device, *(reading.replicas or 1 for reading in own_readings))
        return _shared_offer(offer, sharing, shares)

    def hami_offer(self, annotation: object, readings: Sequence[DeviceInfo]) -> tuple[Offer, int]:
        """Return the offer of a resource for which the node has HAMi's annotation, and its usable units."""
        healthy = hami.healthy_cards(annotation)
        if healthy is None:
            self.notes.append(f"has the unreadable annotation {self.match.row.hami_annotation}")
            offer, _ = self._whole_cards(readings)
            return _shared_offer(offer, "hami", 1), self.units
        products = tuple(dict.fromkeys(card.product for card in healthy))
        card_memory = min((card.memory for card in healthy), default=None)
        offer, _ = self._whole_cards([DeviceInfo(products, memory=card_memory), *readings])
        if self.units <= len(healthy):
            # The cards are not split, or HAMi was removed and left its annotation behind.
            return offer, self.units
        if not healthy:
            self.notes.append(f"has no {self.resource} that HAMi finds healthy")
            return offer, 0
        share_memory = min(card.memory // sizes.MIB // card.shares for card in healthy) * sizes.MIB
        share = _shared_offer(offer, "hami", 1)._replace(
            memory=share_memory,
            rated=identification.rated_size(share_memory),
            memory_resource=self.match.row.hami_memory,
            per_card=min(card.shares for card in healthy),
            card_memory=card_memory,
        )
        return share, min(self.units, sum(card.shares for card in healthy))

    def _whole_cards(self, readings: Sequence[DeviceInfo]) -> tuple[Offer, ProductMatch]:
        if self.match.row.product:
            readings = [DeviceInfo((self.match.row.product,)), *readings]
        product = identification.identify(
            readings, self.vendor, self.resource if self.sibling_units else None
        )
        if product.mixed:
            self.notes.append(f"has several products behind {self.resource}, so none can be asked for")
        platform = self.match.platform
        offer = identification.whole_card_offer(platform, self.resource, self.vendor, product, readings)
        return offer, product

    def _units_per_device(
        self, readings: Sequence[DeviceInfo], mode: str | None, product: ProductMatch
    ) -> int:
        """Return how many units the plugin advertises for one device, or 1 if the devices are not counted."""
        # A cloud's label counts cards even where the units are slices, so a reading is used only if it has
        # the same mode.
        counts = (reading.devices for reading in readings if reading.devices and reading.part == mode)
        devices = next(counts, 0)
        if not devices and not mode:
            devices = max((known.row.per_node or 0 for known in product.rows), default=0)
        return math.ceil((self.units + self.sibling_units) / devices) if devices else 1


def _shared_offer(offer: Offer, sharing: Sharing, shares_per_card: int) -> Offer:
    """Return the offer of one share.

    A time-slice may use all of the card's memory. Any other share gets an equal part of it.
    """
    # Under HAMi, a pod's units are separate cards, so the product's rule for their number still holds.
    counts = offer.counts if sharing == "hami" else ()
    offer = offer._replace(shared=True, sharing=sharing, counts=counts, per_card=shares_per_card)
    if sharing == "time-slicing":
        return offer
    memory = offer.memory // shares_per_card if offer.memory and shares_per_card > 1 else None
    return offer._replace(memory=memory or None, rated=identification.rated_size(memory))
