"""Tells a processor's integrated graphics, which no stage should get, from the cards beside it."""

import re
from collections.abc import Sequence

from omnistage_operator.devices.labels import DeviceInfo
from omnistage_operator.devices.tables import PCI, VendorRows


def is_integrated(pci_id: str, vendor: VendorRows) -> bool:
    """Whether the table gives this PCI device id to integrated graphics. A product's row overrides that."""
    if not vendor.integrated or (PCI, pci_id.lower()) in vendor.by_label:
        return False
    return bool(re.fullmatch(vendor.integrated, pci_id.lower()))


def why_unusable(
    readings: Sequence[DeviceInfo], vendor: VendorRows, resource: str, units: int, beside: int
) -> str | None:
    """Return why a pod that asks for the resource may get integrated graphics, as a clause about the node.

    `beside` is the units that the node has under the vendor's other resources.
    """
    reading = _with_integrated(readings, vendor)
    if reading is None:
        return None
    cards = [each for each in reading.products if not is_integrated(each, vendor)]
    if beside:
        cards = [each for each in cards if _may_be_behind(resource, each, vendor)]
    if not cards:
        return f"has only an integrated GPU behind {resource}, which is not used"
    # The labels list every PCI device, including any that the plugin was told to leave out.
    devices = reading.devices or len(reading.products)
    if not beside and units >= devices and (not reading.devices or units % devices == 0):
        return f"has an integrated GPU among its {resource}, which is not used until the plugin leaves it out"
    return None


def without_integrated(
    readings: Sequence[DeviceInfo], vendor: VendorRows, beside: int
) -> Sequence[DeviceInfo]:
    """Return the readings of the node's cards alone. Names and sizes may be the integrated GPU's, and go."""
    reading = _with_integrated(readings, vendor)
    if reading is None:
        return readings
    cards = tuple(each for each in reading.products if not is_integrated(each, vendor))
    left_out = 0 if beside else len(reading.products) - len(cards)
    return [reading._replace(products=cards, devices=reading.devices and reading.devices - left_out)]


def _with_integrated(readings: Sequence[DeviceInfo], vendor: VendorRows) -> DeviceInfo | None:
    by_id = (each for each in readings if each.spelling == PCI)
    return next((each for each in by_id if any(is_integrated(id_, vendor) for id_ in each.products)), None)


def _may_be_behind(resource: str, pci_id: str, vendor: VendorRows) -> bool:
    rows = vendor.by_label.get((PCI, pci_id.lower()), ())
    return all(each.row.resource in (None, resource) for each in rows)
