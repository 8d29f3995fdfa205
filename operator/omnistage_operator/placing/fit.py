"""Whether one replica can go on one node. Each "no" is a clause that reads on from the node's name."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import amounts, constraints, quotas
from omnistage_operator.capacity.inventory import Hold, Inventory, Node
from omnistage_operator.devices import Offer
from omnistage_operator.manifests import replicas
from omnistage_operator.wanted.units import Option, Unit

Refused: TypeAlias = Mapping[tuple[str, str], str]
"""What was said when a stage's pod was refused on a node, by (stage, node)."""


class Way(NamedTuple):
    """An option with one kind of device, or with none."""

    option: Option
    offer: Offer | None

    @property
    def portion(self) -> tuple[Offer | None, int]:
        """The devices as the pod gets them, and how many of the node's units that uses up."""
        option, offer = self
        if offer is None or not offer.shared:
            return offer, option.group.devices
        return devices.portion(offer, option.need)


class Spot(NamedTuple):
    """A way to run a unit, on one node."""

    unit: Unit
    way: Way
    node: str
    need: Hold
    """What the way takes on any node."""

    @property
    def hold(self) -> Hold:
        return self.need._replace(node=self.node)


def spots(unit: Unit, option: Option, room: Inventory) -> Iterator[Spot]:
    """One for each kind of the platform's devices on each node, whether it would do or not."""
    need = functools.cache(_need)
    for name, node in room.nodes.items():
        offers = [offer for offer in node.stock.counts if offer.platform == option.entry.platform]
        here = option.for_node(node)
        for way in [Way(here, offer) for offer in offers] if option.group.devices else [Way(here, None)]:
            yield Spot(unit, way, name, need(way))


def allowed(unit: Unit, room: Inventory, refused: Refused) -> Iterator[Spot]:
    """The spots that would do if they were free."""
    unsuitable = functools.cache(wrong_device)
    for option in unit.options:
        for spot in spots(unit, option, room):
            if not (spot.way.option.rejection or unsuitable(spot.way) or wrong_node(spot, room, refused)):
                yield spot


def is_free(spot: Spot, room: Inventory) -> bool:
    if amounts.shortage(spot.need.amounts, room.free[spot.node]):
        return False
    return not (over_quota(spot.need, room) or volume_taken(spot, room))


def _need(way: Way) -> Hold:
    option, offer = way
    hold = option.hold
    if offer is None or hold.charge is None:
        return hold
    count = option.group.devices
    usage = Counter(hold.charge.usage) | quotas.device_usage(
        offer.resource, count, offer.selector is not None
    )
    # Devices come first, so that a shortage of them is the one that is named.
    booked = way.portion[1]
    own = {offer.pool: booked * amounts.UNIT}
    if offer.card_memory and booked == count * offer.per_card:
        own = {devices.idle_cards(offer.pool, offer.per_card): count * amounts.UNIT} | own
    taken = own | dict(hold.amounts) | own
    return hold._replace(amounts=taken, charge=hold.charge._replace(usage=usage))


def wrong_device(way: Way) -> str | None:
    option, (offer, _) = way.option, way.portion
    if offer is None:
        return None
    if clause := unwanted(option, offer):
        return clause
    if offer.memory and offer.memory < (option.group.min_memory or 0):
        return f"has {devices.size(offer.memory)} {devices.units(offer)}"
    if len(option.pods) > 1 and offer.selector is None:
        return "offers its devices through a device plugin, where SharedClaim needs DRA"
    return devices.count_obstacle(offer, option.group.devices)


def unwanted(option: Option, offer: Offer) -> str | None:
    """Why the accelerator entry or its image rules these devices out, whatever the stage's weights."""
    kind, products = devices.units(offer), option.entry.products
    if products and not any(devices.is_product(offer, name) for name in products):
        return f"has {offer.product} {kind}" if offer.product else "does not say which product it has"
    if clause := option.stage_image.obstacle(offer):
        return clause
    if option.min_memory and not devices.has_memory(offer, option.min_memory):
        return (
            f"has {devices.size(offer.memory)} {kind}"
            if offer.memory
            else "does not say how large its cards are"
        )
    return None


def wrong_node(spot: Spot, room: Inventory, refused: Refused) -> str | None:
    node, (option, offer) = room.nodes[spot.node], spot.way
    if node.cordoned:
        return "is cordoned"
    if not node.ready:
        return "is not ready"
    if (system := node.labels.get("kubernetes.io/os", "linux")) != "linux":
        return f"runs {system}"
    architecture, platform = node.labels.get("kubernetes.io/arch"), option.entry.platform
    # Nothing is known about an image that the user named.
    if (
        architecture
        and not option.entry.image
        and architecture not in devices.architectures(platform, room.table)
    ):
        return f"is {architecture}, which the {platform} image is not built for"
    for pod in option.pods:
        if clause := _against_pod(pod["spec"], node, offer):
            return clause
    for claim in spot.need.volumes:
        if claim in room.volumes and not constraints.admits(
            room.volumes[claim].terms, node.name, node.labels
        ):
            return f"is outside the zone of the volume {claim[1]}"
        if claim not in room.volumes and room.knows_all_volumes:
            return f"cannot mount the claim {claim[1]}, which does not exist"
    return "has refused it" if (spot.unit.name, node.name) in refused else None


def _against_pod(spec: Json, node: Node, offer: Offer | None) -> str | None:
    for taint in node.taints:
        own = offer and taint.effect == "NoSchedule" and taint.key in replicas.taint_keys(offer)
        if not own and not constraints.tolerated(taint, spec.get("tolerations") or []):
            return f"has the taint {taint.key}"
    for key, value in (spec.get("nodeSelector") or {}).items():
        if node.labels.get(key) != value:
            return f"lacks the label {key}={value}"
    if not constraints.admits(constraints.required_terms(spec), node.name, node.labels):
        return "is outside the node affinity"
    return None


def volume_taken(spot: Spot, room: Inventory) -> str | None:
    for claim in spot.need.volumes:
        volume, users = room.volumes.get(claim), room.mounts.get(claim, Counter())
        if volume is None or volume.travels:
            continue
        if "ReadWriteOncePod" in volume.modes and users.total() + spot.need.volumes.count(claim) > 1:
            return f"cannot mount the claim {claim[1]}, which serves only one pod"
        if users and spot.node not in users:
            return f"cannot mount the claim {claim[1]}, which is ReadWriteOnce and in use on {min(users)}"
    return None


def over_quota(need: Hold, room: Inventory) -> str | None:
    """A whole sentence, since it is about no node."""
    for quota in room.quotas.get(need.charge.namespace, ()) if need.charge else ():
        if need.charge and (name := quota.shortage(need.charge)):
            left, asked = (
                amounts.spell(name, n) for n in (max(quota.left[name], 0), need.charge.usage[name])
            )
            return f"The ResourceQuota {quota.name} has {left} {name} left, of the {asked} needed."
    return None
