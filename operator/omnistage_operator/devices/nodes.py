"""Reads all the accelerators of a node, from its device plugins and its DRA drivers together."""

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
    """The number of units of each offer, free or not. It is never 0."""
    pool_by_device: Mapping[dra.DraDeviceId, str]
    """For each DRA device, the `Offer.pool` that is charged when a ResourceClaim gets the device."""
    notes: tuple[str, ...]
    """Why something was skipped, each as a clause that follows the node's name."""
    domain: str | None
    """Its NVLink clique or Ascend super-pod."""


def read_node_devices(node: Json, slices: Sequence[Json], table: DeviceTable) -> NodeDevices:
    """Return the node's accelerators. `slices` are the ResourceSlices that name the node.

    A label or a device that cannot be read gives a note, and never an exception.
    """
    notes: list[str] = []
    labels = NodeLabels(lenient.mapping(node, "metadata", "labels"), notes)
    counts = plugins.read_offers(node, labels, table, notes)
    plugin_offers = list(counts)
    running_drivers = {lenient.text(lenient.mapping(body, "spec").get("driver")) for body in slices}
    pool_by_device: dict[dra.DraDeviceId, str] = {}
    for platform, vendor in table.root.items():
        for driver_name in vendor.drivers:
            if driver_name not in running_drivers:
                continue
            published = dra.read_slices(slices, driver_name, platform, vendor, labels, notes)
            if same_platform := [offer for offer in plugin_offers if offer.platform == platform]:
                notes.append(f"runs both a device plugin and {driver_name}, so stages use the plugin")
                pool_by_device |= _plugin_pools(published, same_platform)
            else:
                counts |= published.counts
                pool_by_device |= published.pool_by_device
    domain = labels.first_value([key for vendor in table.root.values() for key in vendor.domain])
    return NodeDevices(counts, pool_by_device, tuple(dict.fromkeys(notes)), domain)


def _plugin_pools(
    published: dra.PublishedDevices, plugin_offers: Sequence[Offer]
) -> dict[dra.DraDeviceId, str]:
    """Return the plugin's pool for each DRA device, so that a claimed card is not counted as free there."""

    def most_similar(dra_offer: Offer) -> Offer:
        return max(
            plugin_offers,
            key=lambda offer: (offer.part == dra_offer.part, offer.product == dra_offer.product),
        )

    plugin_pools = {offer.pool: most_similar(offer).pool for offer in published.counts}
    return {device: plugin_pools[pool] for device, pool in published.pool_by_device.items()}
