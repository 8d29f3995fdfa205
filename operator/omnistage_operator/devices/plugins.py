"""What a node's device plugins offer. Allocatable gives the number; labels say what one unit is."""

import math
from collections.abc import Sequence

from omnistage_api import Json
from omnistage_api.platforms import VENDORS
from omnistage_operator.devices import hami, identification, integrated, lenient, sizes
from omnistage_operator.devices.labels import DeviceInfo, NodeLabels
from omnistage_operator.devices.offers import CardPart, Offer
from omnistage_operator.devices.tables import DeviceTable, ResourceMatch, Sharing, VendorRows


def read_offers(node: Json, labels: NodeLabels, table: DeviceTable, notes: list[str]) -> dict[Offer, int]:
    found = _allocatable(node, table, notes)
    annotations = lenient.mapping(node, "metadata", "annotations")
    offered = {}
    for resource, (match, units) in found.items():
        vendor = table.vendor(match.platform)
        readings: Sequence[DeviceInfo] = labels.readings(vendor, match.part)
        if not match.part and any(reading.invalid for reading in readings):
            notes.append(f"has an invalid MIG layout, so its {resource} is not used")
        elif units and match.row.skip:
            notes.append(f"offers {resource}, which {match.row.skip}")
        elif units:
            plain = VENDORS[match.platform].resources if match.platform in VENDORS else ()
            beside = sum(found[name][1] for name in plain if name in found and name != resource)
            beside = beside if resource in plain else 0
            if clause := integrated.why_unusable(readings, vendor, resource, units, beside):
                notes.append(clause)
                continue
            readings = integrated.without_integrated(readings, vendor, beside)
            plugin = _Plugin(resource, match, vendor, units, beside, notes)
            register = annotations.get(match.row.hami_annotation or "")
            offer, usable = plugin.through_hami(register, readings) if register else plugin.plain(readings)
            if usable:
                offered[offer] = usable
    return offered


def _allocatable(node: Json, table: DeviceTable, notes: list[str]) -> dict[str, tuple[ResourceMatch, int]]:
    found = {}
    capacity = lenient.mapping(node, "status", "capacity")
    for resource, written in lenient.mapping(node, "status", "allocatable").items():
        if not (match := table.match(str(resource))):
            continue
        units = lenient.quantity(written)
        if units is None:
            notes.append(f"has the unreadable allocatable {resource}={lenient.printable(written)}")
            continue
        if (fitted := lenient.whole_number(capacity.get(resource)) or 0) > units:
            notes.append(f"has {fitted - units} of its {fitted} {resource} out of service")
        found[resource] = match, units
    return dict(sorted(found.items()))


class _Plugin:
    """One resource of one node. `beside` is the units that the node has under the vendor's other names."""

    def __init__(
        self,
        resource: str,
        match: ResourceMatch,
        vendor: VendorRows,
        units: int,
        beside: int,
        notes: list[str],
    ) -> None:
        self._resource, self._match, self._vendor = resource, match, vendor
        self._units, self._beside, self._notes = units, beside, notes

    def plain(self, readings: Sequence[DeviceInfo]) -> tuple[Offer, int]:
        match, vendor = self._match, self._vendor
        offer, identity = self._whole(readings)
        if (
            match.part
            and not identification.part_of(match.part, vendor)
            and identification.listed_memory(identity.rows)
        ):
            # Whole cards beside partitioned ones, whose memory may be what the labels give.
            offer, _ = self._whole([each._replace(memory=None) for each in readings])
        own = [each for each in readings if each.of_named_part == bool(match.part)]
        mode = match.part or next((each.part for each in own if each.part), None)
        part = identification.part_of(mode, vendor)
        # A cloud counts cards even where the units are slices.
        count = next((each.devices for each in own if each.devices and each.part == mode), None)
        most = count or (None if mode else max((each.row.per_node or 0 for each in identity.rows), default=0))
        per_device = math.ceil((self._units + self._beside) / most) if most else 1
        if part:
            offer = identification.part_offer(offer, part, vendor, identity)
        elif per_device > 1 and vendor.partitions:
            part = CardPart(f"1/{per_device}", partition=True)
            offer, per_device = identification.part_offer(offer, part, vendor, identity, per_device), 1
        sharing = next((each.sharing for each in own if each.sharing), None) or match.row.sharing
        if not sharing and (match.shared or per_device > 1):
            sharing = "time-slicing"
        replicas = max(per_device, *(each.replicas or 1 for each in own), 1)
        return _shares(offer, sharing, replicas) if sharing else offer, self._units

    def through_hami(self, register: object, readings: Sequence[DeviceInfo]) -> tuple[Offer, int]:
        healthy = hami.healthy_cards(register)
        if healthy is None:
            self._notes.append(f"has the unreadable annotation {self._match.row.hami_annotation}")
            return _shares(self._whole(readings)[0], "hami", 1), self._units
        products = tuple(dict.fromkeys(card.product for card in healthy))
        smallest = min((card.memory for card in healthy), default=None)
        offer, _ = self._whole([DeviceInfo(products, memory=smallest), *readings])
        if self._units <= len(healthy):
            # The cards are not split, or the annotation has outlived HAMi.
            return offer, self._units
        if not healthy:
            self._notes.append(f"has no {self._resource} that HAMi finds healthy")
            return offer, 0
        memory = min(card.memory // sizes.MIB // card.shares for card in healthy) * sizes.MIB
        share = _shares(offer, "hami", 1)._replace(
            memory=memory,
            rated=identification.rated_size(memory),
            memory_resource=self._match.row.hami_memory,
            per_card=min(card.shares for card in healthy),
            card_memory=smallest,
        )
        return share, min(self._units, sum(card.shares for card in healthy))

    def _whole(self, readings: Sequence[DeviceInfo]) -> tuple[Offer, identification.ProductMatch]:
        if self._match.row.product:
            readings = [DeviceInfo((self._match.row.product,)), *readings]
        identity = identification.identify(readings, self._vendor, self._resource if self._beside else None)
        if identity.mixed:
            self._notes.append(f"has several products behind {self._resource}, so none can be asked for")
        return identification.whole_card_offer(
            self._match.platform, self._resource, self._vendor, identity, readings
        ), identity


def _shares(offer: Offer, sharing: Sharing, replicas: int) -> Offer:
    """A time-slice may use all of its card's memory. Other shares are fenced, at an even part of it."""
    # Under HAMi, a pod's units are separate cards, so the product's rule for their number still holds.
    allowed = offer.counts if sharing == "hami" else ()
    offer = offer._replace(shared=True, sharing=sharing, counts=allowed, per_card=replicas)
    if sharing == "time-slicing":
        return offer
    memory = offer.memory // replicas if offer.memory and replicas > 1 else None
    return offer._replace(memory=memory or None, rated=identification.rated_size(memory))
