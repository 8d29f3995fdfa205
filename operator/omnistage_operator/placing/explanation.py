"""Puts placement into sentences: why a replica went where it did, or why it has nowhere to go."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import devices, troubles
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.manifests import estimates
from omnistage_operator.placing import fit, placement
from omnistage_operator.placing.fit import Refused, Spot
from omnistage_operator.troubles import Trouble
from omnistage_operator.wanted.units import Option, Unit

_MAX_NAMES = 3
_MAX_CLAUSES = 6
_TIMES = "\N{MULTIPLICATION SIGN}"


def decided(decision: placement.Decision, refused: Refused) -> str:
    (unit, way, node, _), why, room = decision
    option, (offer, _) = way.option, way.portion
    what = f"{_devices(option)} ({devices.describe(offer)})" if offer else "no device"
    earlier = [each for each in unit.options if each.rank < option.rank]
    causes = [
        f"On {each.entry.platform}: {text}"
        for each in earlier
        if (text := _causes(unit, each, room, refused))
    ]
    return " ".join([f"{unit.title} takes {what} on {node}: {why}.", *_passed_over(option, room), *causes])


def _passed_over(option: Option, room: Inventory) -> list[str]:
    """Sentences on the nodes that have the option's platform, but cannot run its image."""
    nodes: dict[str, dict[str, None]] = defaultdict(dict)
    for name, node in room.nodes.items() if option.group.devices else ():
        for offer in node.stock.counts:
            if offer.platform == option.entry.platform and (clause := option.stage_image.obstacle(offer)):
                nodes[clause][name] = None
    return [_sentence(list(names), clause) for clause, names in nodes.items()][:_MAX_CLAUSES]


def no_room(units: Sequence[Unit], room: Inventory, refused: Refused) -> list[Trouble]:
    alone, count = placement.first_misfits(units, room, refused)
    if alone:
        return [_alone(unit, room, refused) for unit in alone]
    earlier = [decision.spot for decision in placement.place(units[:count], room, refused) or []]
    left = _alone(units[count], room.taking(spot.hold for spot in earlier), refused)
    where = ", ".join(f"{spot.unit.title} on {spot.node}" for spot in earlier)
    return [
        Trouble(left.reason, f"The stages fit one by one, but not together. With {where}: {left.message}")
    ]


def _alone(unit: Unit, room: Inventory, refused: Refused) -> Trouble:
    causes = {option: _causes(unit, option, room, refused) for option in unit.options}
    told = [option for option, text in causes.items() if text] or unit.options[:1]
    parts = [f"{unit.title} needs {_wish(option)}. {causes[option]}".strip() for option in told]
    if absent := dict.fromkeys(option.entry.platform for option, text in causes.items() if not text):
        resource = devices.default_resource(next(iter(absent)), room.table)
        such = f", such as {resource}" if resource and not any(causes.values()) else ""
        parts.append(f"No node offers {' or '.join(absent)}{such}.")
    parts += unit.obstacles
    parts += [
        f"{unit.title} has no image for {value.rpartition('.')[2]}; set the Helm value {value}."
        for value in unit.without_image
    ]
    parts += [f"{name} {note}." for name, node in room.nodes.items() for note in node.stock.notes][
        :_MAX_NAMES
    ]
    said = [message for (stage, _), message in refused.items() if stage == unit.name]
    parts += [f"The last refusal was: {troubles.quote(message)}" for message in said[-1:]]
    reasons = {
        Reason.NODE_REFUSED: said,
        Reason.QUOTA_EXCEEDED: any(fit.over_quota(s.need, room) for s in fit.allowed(unit, room, refused)),
        Reason.CREATE_REFUSED: any(each.rejection and each.rejection in causes[each] for each in told),
        Reason.IMAGE_UNAVAILABLE: unit.without_image and not unit.options,
    }
    return Trouble(
        next((reason for reason, holds in reasons.items() if holds), Reason.NO_ROOM), " ".join(parts)
    )


def _devices(option: Option) -> str:
    return f"{option.group.devices} {_TIMES} {option.entry.platform}"


def _wish(option: Option) -> str:
    if not option.group.devices:
        return "a node for its CPU and memory"
    products = f" ({' or '.join(option.entry.products)})" if option.entry.products else ""
    weights = option.group.min_memory or 0
    size = f" of at least {devices.size(option.min_memory)}" if option.min_memory else ""
    if weights > option.min_memory:
        size = f" of at least {weights / 1e9:.3g} GB"
    return _devices(option) + products + size + (" on one node" if option.group.devices > 1 else "")


def _causes(unit: Unit, option: Option, room: Inventory, refused: Refused) -> str:
    """What is wrong with each node that has the option's platform, the nearest misses first."""
    spots = list(fit.spots(unit, option, room))
    nodes: dict[tuple[int, str], dict[str, None]] = defaultdict(dict)
    quotas: dict[str, None] = {}
    for spot in spots:
        clauses = enumerate([fit.wrong_device(spot.way), fit.wrong_node(spot, room, refused)], start=1)
        found = next(((order, clause) for order, clause in clauses if clause), None)
        if not found and (sentence := spot.way.option.rejection or fit.over_quota(spot.need, room)):
            quotas[sentence] = None
        if found or (clause := _lack(spot, room)):
            nodes[found or (0, clause or "")][spot.node] = None
    listed = [
        _sentence(list(names), clause) for (_, clause), names in sorted(nodes.items(), key=lambda x: x[0][0])
    ]
    more = (
        [f"Other nodes have {len(listed) - _MAX_CLAUSES} other obstacles."]
        if len(listed) > _MAX_CLAUSES
        else []
    )
    remedies = [*_too_small(option, spots), *_download(option, [clause for _, clause in nodes])]
    return " ".join([*_too_large(option, spots, room), *quotas, *listed[:_MAX_CLAUSES], *more, *remedies])


def _download(option: Option, clauses: list[str]) -> Iterator[str]:
    """Why the pod needs so much disk, if a node lacks it."""
    lacks_disk = any("ephemeral-storage" in clause for clause in clauses)
    if lacks_disk and option.group.download and any(map(estimates.downloads_to_node, option.pods)):
        yield (
            f"Its pod downloads {option.group.download / 1e9:.3g} GB of weights to the node's disk; "
            "to keep them on a volume, set spec.modelCache.claimName."
        )


def _too_small(option: Option, spots: list[Spot]) -> Iterator[str]:
    """Why the weights need so much, if every device that the stage could otherwise use is too small."""
    ways = dict.fromkeys(spot.way for spot in spots)
    offers = [offer for way in ways if (offer := way.portion[0]) and not fit.unwanted(option, offer)]
    largest = max((offer.memory or math.inf for offer in offers), default=math.inf)
    if largest < (option.group.min_memory or 0):
        yield option.group.why_too_small(int(largest))


def _too_large(option: Option, spots: list[Spot], room: Inventory) -> Iterator[str]:
    offered = [(room.nodes[spot.node], spot.way.offer) for spot in spots if spot.way.offer]
    largest = max(
        (node.stock.counts[offer] // _units_per_device(offer) for node, offer in offered), default=0
    )
    if 0 < largest < option.group.devices:
        yield f"That is more than any node has: the largest has {largest}, and a replica cannot span nodes."


def _units_per_device(offer: devices.Offer) -> int:
    return offer.per_card if offer.card_memory else 1


def _lack(spot: Spot, room: Inventory) -> str | None:
    free = room.free[spot.node]
    name = amounts.shortage(spot.need.amounts, free)
    if name is None:
        return fit.volume_taken(spot, room)
    offer = spot.way.offer
    if offer and name == devices.idle_cards(offer.pool, offer.per_card):
        idle, wanted = max(free[name], 0) // amounts.UNIT, spot.way.option.group.devices
        return f"has {idle} cards that no pod uses, of the {wanted} that it needs whole"
    if offer and name == offer.pool:
        left, booked = max(free[name], 0) // amounts.UNIT, spot.way.portion[1]
        return f"has {left} free" + (
            f", of the {booked} shares that its memory takes"
            if booked > spot.way.option.group.devices
            else ""
        )
    return f"has less than {amounts.spell(name, spot.need.amounts[name])} of {name} free"


def _sentence(nodes: list[str], clause: str) -> str:
    first, *others = nodes
    more = len(nodes) - _MAX_NAMES
    alike = ", ".join(others[: _MAX_NAMES - 1]) + (f" and {more} more" if more > 0 else "")
    return f"{first} {clause}" + (f", like {alike}." if others else ".")
