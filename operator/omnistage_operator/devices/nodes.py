"""A node's whole stock of accelerators, from its device plugins and its DRA drivers together."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.devices import dra, lenient, plugins
from omnistage_operator.devices.labels import NodeLabels
from omnistage_operator.devices.offers import Offer
from omnistage_operator.devices.tables import DeviceTable


class NodeDevices(NamedTuple):
    """All the accelerators of one node."""

    counts: Mapping[Offer, int]
    """The units on the node, free or not. Never 0."""
    devices: Mapping[dra.DraDeviceId, str]
    """The offer's pool that a claim is charged to, by the driver, pool and name of an allocated device."""
    notes: tuple[str, ...]
    """Why something was skipped, each as a clause that follows the node's name."""
    domain: str | None
    """Its NVLink clique or Ascend super-pod."""


def read_node_devices(node: Json, slices: Sequence[Json], table: DeviceTable) -> NodeDevices:
    """`slices` are the ResourceSlices that name the node. What cannot be read is noted, never raised."""
    notes: list[str] = []
    labels = NodeLabels(lenient.mapping(node, "metadata", "labels"), notes)
    counts = plugins.read_offers(node, labels, table, notes)
    through_plugins = list(counts)
    drivers = {lenient.text(lenient.mapping(each, "spec").get("driver")) for each in slices}
    devices: dict[dra.DraDeviceId, str] = {}
    for platform, vendor in table.root.items():
        for name in filter(drivers.__contains__, vendor.drivers):
            published = dra.read_slices(slices, name, platform, vendor, labels, notes)
            if same := [offer for offer in through_plugins if offer.platform == platform]:
                notes.append(f"runs both a device plugin and {name}, so stages use the plugin")
                devices |= _charged_to_plugin(published, same)
            else:
                counts |= published.counts
                devices |= published.devices
    domain = labels.first([key for vendor in table.root.values() for key in vendor.domain])
    return NodeDevices(counts, devices, tuple(dict.fromkeys(notes)), domain)


def _charged_to_plugin(
    published: dra.PublishedDevices, offers: Sequence[Offer]
) -> dict[dra.DraDeviceId, str]:
    """Return the plugin's pool for each DRA device, so that a claimed card is not counted as free there."""

    def nearest(claimed: Offer) -> Offer:
        return max(offers, key=lambda offer: (offer.part == claimed.part, offer.product == claimed.product))

    pools = {offer.pool: nearest(offer).pool for offer in published.counts}
    return {device: pools[pool] for device, pool in published.devices.items()}
