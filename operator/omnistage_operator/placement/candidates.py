"""Candidates: the ways to run one unit on the cluster's nodes, with the capacity that each would reserve.

Candidates that differ only in their node form a group. Filters and scores work on groups, and split one only
where its nodes differ in something that matters. So their cost depends on the variety of the nodes, and not
on their number.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from omnistage_operator import devices
from omnistage_operator.capacity import amounts, quotas
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.node_sets import NodeSet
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


class CandidateGroup(NamedTuple):
    """The candidates of one device option on a set of nodes with the same profile."""

    unit: PlacementUnit
    device_option: DeviceOption
    nodes: NodeSet
    need: Reservation
    option_position: int
    """The position of the option among those of the unit."""
    offer_position: int
    """The position of the offer among those of each node."""

    @property
    def option(self) -> AcceleratorOption:
        return self.device_option.option

    @property
    def offer(self) -> Offer | None:
        return self.device_option.offer

    @property
    def first(self) -> Candidate:
        """The candidate on the first node, which stands for the others."""
        return self.candidate_on(self.nodes.first)

    def candidate_on(self, node: str) -> Candidate:
        return Candidate(self.unit, self.device_option, node, self.need)

    def on(self, nodes: NodeSet) -> "CandidateGroup":
        """Return the group with only these of its nodes."""
        return self._replace(nodes=nodes)


def candidate_groups(
    unit: PlacementUnit, option: AcceleratorOption, inventory: Inventory
) -> Iterator[CandidateGroup]:
    """Yield a group for each kind of device of the option's platform in each profile, with no filtering.

    An option that needs no device has one candidate on every node.
    """
    needs: dict[DeviceOption, Reservation] = {}
    platform = option.entry.platform
    option_position = unit.options.index(option)
    for nodes in inventory.index.profiles:
        node = inventory.nodes[nodes.first]
        offers: list[Offer | None] = [None]
        if option.group.devices:
            offers = [offer for offer in node.devices.counts if offer.platform == platform]
        for offer_position, offer in enumerate(offers):
            device_option = DeviceOption(option.for_node(node), offer)
            if device_option not in needs:
                needs[device_option] = _need(device_option)
            need = needs[device_option]
            yield CandidateGroup(unit, device_option, nodes, need, option_position, offer_position)


def all_candidates(
    unit: PlacementUnit, option: AcceleratorOption, inventory: Inventory
) -> Iterator[Candidate]:
    """Yield every candidate of `candidate_groups`."""
    return in_order(candidate_groups(unit, option, inventory))


def in_order(groups: Iterable[CandidateGroup]) -> Iterator[Candidate]:
    """Yield the candidates of one unit's groups by option, then by node name, and then by offer."""

    def with_positions(group: CandidateGroup) -> Iterator[tuple[int, str, int, CandidateGroup]]:
        for node in group.nodes:
            yield group.option_position, node, group.offer_position, group

    for _, node, _, group in heapq.merge(*map(with_positions, groups)):
        yield group.candidate_on(node)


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
