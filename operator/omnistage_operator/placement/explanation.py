"""Puts placement into sentences: why a replica went where it did, or why it has nowhere to go."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import devices, issues
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.issues import Issue
from omnistage_operator.placement import candidates, filters, gang
from omnistage_operator.placement.candidates import Candidate
from omnistage_operator.placement.filters import Rejections
from omnistage_operator.podspec import estimates

_MAX_NAMES = 3
_MAX_CLAUSES = 6
_TIMES = "\N{MULTIPLICATION SIGN}"


def explain_decision(decision: gang.PlacementDecision, refused: Rejections) -> str:
    (unit, device_option, node, _), why, inventory = decision
    option, (offer, _) = device_option.option, device_option.allocation
    what = f"{_devices(option)} ({devices.describe(offer)})" if offer else "no device"
    earlier = [each for each in unit.options if each.rank < option.rank]
    causes = [
        f"On {each.entry.platform}: {text}"
        for each in earlier
        if (text := _causes(unit, each, inventory, refused))
    ]
    return " ".join(
        [f"{unit.title} takes {what} on {node}: {why}.", *_passed_over(option, inventory), *causes]
    )


def _passed_over(option: AcceleratorOption, inventory: Inventory) -> list[str]:
    """Sentences on the nodes that have the option's platform, but cannot run its image."""
    nodes: dict[str, dict[str, None]] = defaultdict(dict)
    for name, node in inventory.nodes.items() if option.group.devices else ():
        for offer in node.devices.counts:
            if offer.platform == option.entry.platform and (clause := option.stage_image.mismatch(offer)):
                nodes[clause][name] = None
    return [_sentence(list(names), clause) for clause, names in nodes.items()][:_MAX_CLAUSES]


def explain_no_capacity(
    units: Sequence[PlacementUnit], inventory: Inventory, refused: Rejections
) -> list[Issue]:
    alone, count = gang.find_misfit(units, inventory, refused)
    if alone:
        return [_alone(unit, inventory, refused) for unit in alone]
    earlier = [decision.candidate for decision in gang.place(units[:count], inventory, refused) or []]
    left = _alone(units[count], inventory.minus(candidate.reservation for candidate in earlier), refused)
    where = ", ".join(f"{candidate.unit.title} on {candidate.node}" for candidate in earlier)
    return [Issue(left.reason, f"The stages fit one by one, but not together. With {where}: {left.message}")]


def _alone(unit: PlacementUnit, inventory: Inventory, refused: Rejections) -> Issue:
    causes = {option: _causes(unit, option, inventory, refused) for option in unit.options}
    told = [option for option, text in causes.items() if text] or unit.options[:1]
    parts = [f"{unit.title} needs {_wish(option)}. {causes[option]}".strip() for option in told]
    if absent := dict.fromkeys(option.entry.platform for option, text in causes.items() if not text):
        resource = devices.default_resource(next(iter(absent)), inventory.table)
        such = f", such as {resource}" if resource and not any(causes.values()) else ""
        parts.append(f"No node offers {' or '.join(absent)}{such}.")
    parts += unit.obstacles
    parts += [
        f"{unit.title} has no image for {value.rpartition('.')[2]}; set the Helm value {value}."
        for value in unit.without_image
    ]
    parts += [f"{name} {note}." for name, node in inventory.nodes.items() for note in node.devices.notes][
        :_MAX_NAMES
    ]
    said = [message for (stage, _), message in refused.items() if stage == unit.name]
    parts += [f"The last refusal was: {issues.quote(message)}" for message in said[-1:]]
    reasons = {
        Reason.NODE_REFUSED: said,
        Reason.QUOTA_EXCEEDED: any(
            filters.quota_shortage(s.need, inventory)
            for s in filters.feasible_candidates(unit, inventory, refused)
        ),
        Reason.CREATE_REFUSED: any(each.rejection and each.rejection in causes[each] for each in told),
        Reason.IMAGE_UNAVAILABLE: unit.without_image and not unit.options,
    }
    return Issue(
        next((reason for reason, holds in reasons.items() if holds), Reason.NO_ROOM), " ".join(parts)
    )


def _devices(option: AcceleratorOption) -> str:
    return f"{option.group.devices} {_TIMES} {option.entry.platform}"


def _wish(option: AcceleratorOption) -> str:
    if not option.group.devices:
        return "a node for its CPU and memory"
    products = f" ({' or '.join(option.entry.products)})" if option.entry.products else ""
    weights = option.group.min_memory or 0
    size = f" of at least {devices.format_size(option.min_memory)}" if option.min_memory else ""
    if weights > option.min_memory:
        size = f" of at least {weights / 1e9:.3g} GB"
    return _devices(option) + products + size + (" on one node" if option.group.devices > 1 else "")


def _causes(unit: PlacementUnit, option: AcceleratorOption, inventory: Inventory, refused: Rejections) -> str:
    """What is wrong with each node that has the option's platform, the nearest misses first."""
    spots = list(candidates.all_candidates(unit, option, inventory))
    nodes: dict[tuple[int, str], dict[str, None]] = defaultdict(dict)
    quotas: dict[str, None] = {}
    for candidate in spots:
        clauses = enumerate(
            [
                filters.device_mismatch(candidate.device_option),
                filters.node_mismatch(candidate, inventory, refused),
            ],
            start=1,
        )
        found = next(((order, clause) for order, clause in clauses if clause), None)
        if not found and (
            sentence := candidate.device_option.option.rejection
            or filters.quota_shortage(candidate.need, inventory)
        ):
            quotas[sentence] = None
        if found or (clause := _lack(candidate, inventory)):
            nodes[found or (0, clause or "")][candidate.node] = None
    listed = [
        _sentence(list(names), clause) for (_, clause), names in sorted(nodes.items(), key=lambda x: x[0][0])
    ]
    more = (
        [f"Other nodes have {len(listed) - _MAX_CLAUSES} other obstacles."]
        if len(listed) > _MAX_CLAUSES
        else []
    )
    remedies = [*_too_small(option, spots), *_download(option, [clause for _, clause in nodes])]
    return " ".join(
        [*_too_large(option, spots, inventory), *quotas, *listed[:_MAX_CLAUSES], *more, *remedies]
    )


def _download(option: AcceleratorOption, clauses: list[str]) -> Iterator[str]:
    """Why the pod needs so much disk, if a node lacks it."""
    lacks_disk = any("ephemeral-storage" in clause for clause in clauses)
    if lacks_disk and option.group.download and any(map(estimates.downloads_to_node, option.pods)):
        yield (
            f"Its pod downloads {option.group.download / 1e9:.3g} GB of weights to the node's disk; "
            "to keep them on a volume, set spec.modelCache.claimName."
        )


def _too_small(option: AcceleratorOption, spots: list[Candidate]) -> Iterator[str]:
    """Why the weights need so much, if every device that the stage could otherwise use is too small."""
    ways = dict.fromkeys(candidate.device_option for candidate in spots)
    offers = [
        offer
        for device_option in ways
        if (offer := device_option.allocation[0]) and not filters.accelerator_mismatch(option, offer)
    ]
    largest = max((offer.memory or math.inf for offer in offers), default=math.inf)
    if largest < (option.group.min_memory or 0):
        yield option.group.why_too_small(int(largest))


def _too_large(option: AcceleratorOption, spots: list[Candidate], inventory: Inventory) -> Iterator[str]:
    offered = [
        (inventory.nodes[candidate.node], candidate.device_option.offer)
        for candidate in spots
        if candidate.device_option.offer
    ]
    largest = max(
        (node.devices.counts[offer] // _units_per_device(offer) for node, offer in offered), default=0
    )
    if 0 < largest < option.group.devices:
        yield f"That is more than any node has: the largest has {largest}, and a replica cannot span nodes."


def _units_per_device(offer: devices.Offer) -> int:
    return offer.per_card if offer.card_memory else 1


def _lack(candidate: Candidate, inventory: Inventory) -> str | None:
    free = inventory.free[candidate.node]
    name = amounts.first_shortage(candidate.need.amounts, free)
    if name is None:
        return filters.volume_conflict(candidate, inventory)
    offer = candidate.device_option.offer
    if offer and name == devices.idle_cards_key(offer.pool, offer.per_card):
        idle, wanted = max(free[name], 0) // amounts.UNIT, candidate.device_option.option.group.devices
        return f"has {idle} cards that no pod uses, of the {wanted} that it needs whole"
    if offer and name == offer.pool:
        left, booked = max(free[name], 0) // amounts.UNIT, candidate.device_option.allocation[1]
        return f"has {left} free" + (
            f", of the {booked} shares that its memory takes"
            if booked > candidate.device_option.option.group.devices
            else ""
        )
    return f"has less than {amounts.format_rounded(name, candidate.need.amounts[name])} of {name} free"


def _sentence(nodes: list[str], clause: str) -> str:
    first, *others = nodes
    more = len(nodes) - _MAX_NAMES
    alike = ", ".join(others[: _MAX_NAMES - 1]) + (f" and {more} more" if more > 0 else "")
    return f"{first} {clause}" + (f", like {alike}." if others else ".")
