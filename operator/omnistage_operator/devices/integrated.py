"""Tells a CPU's integrated GPU, which no stage should get, from the discrete cards on the same node.

In these functions, `sibling_units` is the number of units that the node has under the vendor's other
resources.
"""

import re
from collections.abc import Sequence

from omnistage_operator.devices.labels import DeviceInfo
from omnistage_operator.devices.tables import PCI, VendorRows


def is_integrated(pci_id: str, vendor: VendorRows) -> bool:
    """Return whether the PCI device id is that of an integrated GPU. An id in a product's row never is."""
    if not vendor.integrated or (PCI, pci_id.lower()) in vendor.by_label:
        return False
    return bool(re.fullmatch(vendor.integrated, pci_id.lower()))


def why_unusable(
    readings: Sequence[DeviceInfo], vendor: VendorRows, resource: str, units: int, sibling_units: int
) -> str | None:
    """Return why a pod that requests the resource may get an integrated GPU, as a clause about the node."""
    reading = _reading_with_integrated(readings, vendor)
    if reading is None:
        return None
    cards = _discrete_cards(reading, vendor)
    if sibling_units:
        cards = tuple(pci_id for pci_id in cards if _may_be_behind(resource, pci_id, vendor))
    if not cards:
        return f"has only an integrated GPU behind {resource}, which is not used"
    # The labels list every PCI device, including any that the plugin was told to leave out.
    if reading.devices:
        offers_every_device = units >= reading.devices and units % reading.devices == 0
    else:
        offers_every_device = units >= len(reading.products)
    if offers_every_device and not sibling_units:
        return f"has an integrated GPU among its {resource}, which is not used until the plugin leaves it out"
    return None


def without_integrated(
    readings: Sequence[DeviceInfo], vendor: VendorRows, sibling_units: int
) -> Sequence[DeviceInfo]:
    """Return readings of only the discrete cards.

    If the node has an integrated GPU, only the PCI ids are kept, as names and sizes may describe that GPU.
    """
    reading = _reading_with_integrated(readings, vendor)
    if reading is None:
        return readings
    cards = _discrete_cards(reading, vendor)
    left_out = 0 if sibling_units else len(reading.products) - len(cards)
    return [reading._replace(products=cards, devices=reading.devices and reading.devices - left_out)]


def _reading_with_integrated(readings: Sequence[DeviceInfo], vendor: VendorRows) -> DeviceInfo | None:
    for reading in readings:
        if reading.spelling == PCI and any(is_integrated(pci_id, vendor) for pci_id in reading.products):
            return reading
    return None


def _discrete_cards(reading: DeviceInfo, vendor: VendorRows) -> tuple[str, ...]:
    return tuple(pci_id for pci_id in reading.products if not is_integrated(pci_id, vendor))


def _may_be_behind(resource: str, pci_id: str, vendor: VendorRows) -> bool:
    rows = vendor.by_label.get((PCI, pci_id.lower()), ())
    return all(known.row.resource in (None, resource) for known in rows)
