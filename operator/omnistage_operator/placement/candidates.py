"""Candidates: the ways to run one unit on the cluster's nodes, with the capacity that each would reserve."""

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


class DeviceAllocation(NamedTuple):
    """The devices as a pod gets them, which for a shared card depends on the pod's memory."""

    offer: Offer | None
    units: int
    """How many of the node's units the pod uses up."""


class DeviceOption(NamedTuple):
    """An accelerator option together with one kind of device. It is equal for nodes with the same devices."""

    option: AcceleratorOption
    offer: Offer | None
    """None if the option needs no device."""

    @property
    def allocation(self) -> DeviceAllocation:
        option, offer = self
        if offer is None or not offer.shared:
            return DeviceAllocation(offer, option.group.devices)
        return DeviceAllocation(*devices.share_for_pod(offer, option.need))


class Candidate(NamedTuple):
    """One way to run a unit: a node, and a kind of device on it."""

    unit: PlacementUnit
    device_option: DeviceOption
    node: str
    need: Reservation
    """The reservation without its node. All the candidates of a device option share it."""

    @property
    def option(self) -> AcceleratorOption:
        return self.device_option.option

    @property
    def offer(self) -> Offer | None:
        return self.device_option.offer

    @property
    def reservation(self) -> Reservation:
        return self.need._replace(node=self.node)


def all_candidates(
    unit: PlacementUnit, option: AcceleratorOption, inventory: Inventory
) -> Iterator[Candidate]:
    """Yield a candidate for each kind of device of the option's platform on each node, with no filtering.

    An option that needs no device has one candidate on every node.
    """
    need_of = functools.cache(_need)
    platform = option.entry.platform
    for name, node in inventory.nodes.items():
        offers: list[Offer | None] = [None]
        if option.group.devices:
            offers = [offer for offer in node.devices.counts if offer.platform == platform]
        option_on_node = option.for_node(node)
        for offer in offers:
            device_option = DeviceOption(option_on_node, offer)
            yield Candidate(unit, device_option, name, need_of(device_option))


def _need(device_option: DeviceOption) -> Reservation:
    """Return the reservation of the option's pods, with their devices added."""
    option, offer = device_option
    reservation = option.reservation
    if offer is None or reservation.charge is None:
        return reservation
    count = option.group.devices
    units = device_option.allocation.units
    device_amounts = {}
    takes_whole_hami_cards = offer.card_memory and units == count * offer.per_card
    if takes_whole_hami_cards:
        device_amounts[devices.idle_cards_key(offer.pool, offer.per_card)] = count * amounts.UNIT
    device_amounts[offer.pool] = units * amounts.UNIT
    # Devices are listed first, so that a shortage of them is the one that a message names.
    other_amounts = {
        name: amount for name, amount in reservation.amounts.items() if name not in device_amounts
    }
    device_usage = quotas.device_usage(offer.resource, count, claimed=offer.selector is not None)
    charge = reservation.charge._replace(usage=Counter(reservation.charge.usage) | device_usage)
    return reservation._replace(amounts=device_amounts | other_amounts, charge=charge)
