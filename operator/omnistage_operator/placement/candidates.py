import functools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from omnistage_operator import devices
from omnistage_operator.capacity import amounts, quotas
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.devices import Offer


class DeviceOption(NamedTuple):
    """An option with one kind of device, or with none."""

    option: AcceleratorOption
    offer: Offer | None

    @property
    def allocation(self) -> tuple[Offer | None, int]:
        """The devices as the pod gets them, and how many of the node's units that uses up."""
        option, offer = self
        if offer is None or not offer.shared:
            return offer, option.group.devices
        return devices.share_for_pod(offer, option.need)


class Candidate(NamedTuple):
    """A way to run a unit, on one node."""

    unit: PlacementUnit
    device_option: DeviceOption
    node: str
    need: Reservation
    """What the way takes on any node."""

    @property
    def reservation(self) -> Reservation:
        return self.need._replace(node=self.node)


def all_candidates(
    unit: PlacementUnit, option: AcceleratorOption, inventory: Inventory
) -> Iterator[Candidate]:
    """One for each kind of the platform's devices on each node, whether it would do or not."""
    need = functools.cache(_need)
    for name, node in inventory.nodes.items():
        offers = [offer for offer in node.devices.counts if offer.platform == option.entry.platform]
        here = option.for_node(node)
        for device_option in (
            [DeviceOption(here, offer) for offer in offers]
            if option.group.devices
            else [DeviceOption(here, None)]
        ):
            yield Candidate(unit, device_option, name, need(device_option))


def _need(device_option: DeviceOption) -> Reservation:
    option, offer = device_option
    hold = option.reservation
    if offer is None or hold.charge is None:
        return hold
    count = option.group.devices
    usage = Counter(hold.charge.usage) | quotas.device_usage(
        offer.resource, count, offer.selector is not None
    )
    # Devices come first, so that a shortage of them is the one that is named.
    booked = device_option.allocation[1]
    own = {offer.pool: booked * amounts.UNIT}
    if offer.card_memory and booked == count * offer.per_card:
        own = {devices.idle_cards_key(offer.pool, offer.per_card): count * amounts.UNIT} | own
    taken = own | dict(hold.amounts) | own
    return hold._replace(amounts=taken, charge=hold.charge._replace(usage=usage))
