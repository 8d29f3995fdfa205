"""Explains placement in sentences: why a pod went to its node, or why a gang does not fit."""

import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import devices, issues
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.node_sets import NodeSet
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.issues import Issue
from omnistage_operator.placement import filters, gang
from omnistage_operator.placement.candidates import Candidate, CandidateGroup
from omnistage_operator.placement.filters import Rejections
from omnistage_operator.podspec import estimates

_MAX_NODE_NAMES = 3
_MAX_CAUSES = 6
_TIMES = "\N{MULTIPLICATION SIGN}"

# The categories of causes, in the order in which they are listed. The nodes that almost fit come first.
_NO_CAPACITY, _WRONG_DEVICES, _WRONG_NODE = range(3)


class _NodeCause(NamedTuple):
    category: int
    clause: str


def explain_decision(decision: gang.PlacementDecision, rejections: Rejections) -> str:
    """Return what the unit gets, why on that node, and why it got none of the earlier accelerators."""
    candidate, why, inventory = decision
    unit = candidate.unit
    option = candidate.option
    offer = candidate.device_option.allocation.offer
    what = f"{_device_count(option)} ({devices.describe(offer)})" if offer else "no device"
    sentences = [f"{unit.title} takes {what} on {candidate.node}: {why}."]
    sentences += _image_mismatches(option, inventory)
    for earlier in unit.options:
        if earlier.rank >= option.rank:
            continue
        if causes := _explain_option(unit, earlier, inventory, rejections):
            sentences.append(f"On {earlier.entry.platform}: {causes}")
    return " ".join(sentences)


def explain_no_capacity(
    units: Sequence[PlacementUnit], inventory: Inventory, rejections: Rejections
) -> list[Issue]:
    """Return an issue for each unit that does not fit alone, or else one for the gang as a whole."""
    unplaceable, fitting_count = gang.find_blocking_units(units, inventory, rejections)
    if unplaceable:
        return [_explain_unit(unit, inventory, rejections) for unit in unplaceable]
    decisions = gang.place(units[:fitting_count], inventory, rejections) or []
    placed = [decision.candidate for decision in decisions]
    remaining = inventory.minus(candidate.reservation for candidate in placed)
    issue = _explain_unit(units[fitting_count], remaining, rejections)
    where = ", ".join(f"{candidate.unit.title} on {candidate.node}" for candidate in placed)
    message = f"The stages fit one by one, but not together. With {where}: {issue.message}"
    return [Issue(issue.reason, message)]


def _explain_unit(unit: PlacementUnit, inventory: Inventory, rejections: Rejections) -> Issue:
    """Return why a unit fits on no node."""
    causes = {option: _explain_option(unit, option, inventory, rejections) for option in unit.options}
    explained = [option for option in unit.options if causes[option]]
    sentences = [
        f"{unit.title} needs {_requirements(option)}. {causes[option]}".strip()
        for option in explained or unit.options[:1]
    ]

    absent_platforms = list(dict.fromkeys(option.entry.platform for option in causes if not causes[option]))
    if absent_platforms:
        resource = devices.default_resource(absent_platforms[0], inventory.table)
        example = f", such as {resource}" if resource and not explained else ""
        sentences.append(f"No node offers {' or '.join(absent_platforms)}{example}.")

    sentences += unit.obstacles
    for helm_value in unit.without_image:
        platform = helm_value.rpartition(".")[2]
        sentences.append(f"{unit.title} has no image for {platform}; set the Helm value {helm_value}.")

    nodes = (inventory.nodes[name] for name in inventory.index.with_notes)
    notes = (f"{node.name} {note}." for node in nodes for note in node.devices.notes)
    sentences += itertools.islice(notes, _MAX_NODE_NAMES)

    rejection_messages = [message for (stage, _), message in rejections.items() if stage == unit.name]
    if rejection_messages:
        sentences.append(f"The last rejection was: {issues.quote(rejection_messages[-1])}")

    feasible = filters.feasible_groups(unit, inventory, rejections)
    if rejection_messages:
        reason = Reason.NODE_REFUSED
    elif any(filters.quota_shortage(group.need, inventory) for group in feasible):
        reason = Reason.QUOTA_EXCEEDED
    elif any(option.rejection and option.rejection in causes[option] for option in explained):
        reason = Reason.CREATE_REFUSED
    elif unit.without_image and not unit.options:
        reason = Reason.IMAGE_UNAVAILABLE
    else:
        reason = Reason.NO_ROOM
    return Issue(reason, " ".join(sentences))


def _explain_option(
    unit: PlacementUnit, option: AcceleratorOption, inventory: Inventory, rejections: Rejections
) -> str:
    """Return why the nodes that have the option's platform cannot take it. Empty if no node has it."""
    groups = list(filters.uniform_groups(unit, option, inventory, rejections))
    ruled_out: list[tuple[_NodeCause, CandidateGroup]] = []
    admission_failures = []
    for group in sorted(groups, key=_position):
        if clause := filters.device_mismatch(group.device_option):
            ruled_out.append((_NodeCause(_WRONG_DEVICES, clause), group))
        elif clause := filters.node_mismatch(group.first, inventory, rejections):
            ruled_out.append((_NodeCause(_WRONG_NODE, clause), group))
        else:
            if sentence := group.option.rejection or filters.quota_shortage(group.need, inventory):
                admission_failures.append(sentence)
            for part in _split_by_shortage(group, inventory):
                if clause := _capacity_shortage(part.first, inventory):
                    ruled_out.append((_NodeCause(_NO_CAPACITY, clause), part))

    nodes_by_cause: dict[_NodeCause, list[NodeSet]] = defaultdict(list)
    for cause, group in sorted(ruled_out, key=lambda item: _position(item[1])):
        nodes_by_cause[cause].append(group.nodes)
    causes = sorted(nodes_by_cause, key=lambda cause: cause.category)
    sentences = [*_too_many_devices(option, groups, inventory), *dict.fromkeys(admission_failures)]
    for cause in causes[:_MAX_CAUSES]:
        sentences.append(_about_nodes(nodes_by_cause[cause], cause.clause))
    if len(causes) > _MAX_CAUSES:
        sentences.append(f"Other nodes are ruled out for {len(causes) - _MAX_CAUSES} other reasons.")
    sentences += _memory_advice(option, groups)
    sentences += _disk_advice(option, causes)
    return " ".join(sentences)


def _position(group: CandidateGroup) -> tuple[str, int]:
    """Return where the group's first candidate stands among those of its option."""
    return group.nodes.first, group.offer_position


def _image_mismatches(option: AcceleratorOption, inventory: Inventory) -> list[str]:
    """Return sentences on the nodes that have the option's platform, but cannot run its image."""
    if not option.group.devices:
        return []
    nodes_by_clause: dict[str, list[NodeSet]] = defaultdict(list)
    for nodes in inventory.index.profiles:
        for offer in inventory.nodes[nodes.first].devices.counts:
            if offer.platform != option.entry.platform:
                continue
            if clause := option.stage_image.mismatch(offer):
                nodes_by_clause[clause].append(nodes)
    sentences = [_about_nodes(sets, clause) for clause, sets in nodes_by_clause.items()]
    return sentences[:_MAX_CAUSES]


def _device_count(option: AcceleratorOption) -> str:
    return f"{option.group.devices} {_TIMES} {option.entry.platform}"


def _requirements(option: AcceleratorOption) -> str:
    """Return what the option needs of a node, as the words that follow "needs"."""
    if not option.group.devices:
        return "a node for its CPU and memory"
    words = [_device_count(option)]
    if option.entry.products:
        words.append(f"({' or '.join(option.entry.products)})")
    memory_for_weights = option.group.min_memory or 0
    if memory_for_weights > option.min_memory:
        words.append(f"of at least {memory_for_weights / 1e9:.3g} GB")
    elif option.min_memory:
        words.append(f"of at least {devices.format_size(option.min_memory)}")
    if option.group.devices > 1:
        words.append("on one node")
    return " ".join(words)


def _split_by_shortage(group: CandidateGroup, inventory: Inventory) -> Iterator[CandidateGroup]:
    """Yield the parts of the group within which `_capacity_shortage` has one result."""
    offer = group.offer
    counted = (offer.pool, devices.idle_cards_key(offer.pool, offer.per_card)) if offer else ()
    remaining = group.nodes
    for resource, amount in group.need.amounts.items():
        short = remaining - inventory.free.having({resource: amount})
        remaining -= short
        # The clause about a shortage of devices says how many are free.
        parts = inventory.free.split_by_amount(short, [resource]) if resource in counted else short.split([])
        yield from map(group.on, parts)
    yield from filters.split_by_mounts(group.on(remaining), inventory)


def _capacity_shortage(candidate: Candidate, inventory: Inventory) -> str | None:
    """Return what the candidate's node has too little of, as a clause that follows the node's name."""
    free = inventory.free[candidate.node]
    resource = amounts.first_shortage(candidate.need.amounts, free)
    if resource is None:
        return filters.volume_conflict(candidate, inventory)
    offer = candidate.offer
    device_count = candidate.option.group.devices
    if offer and resource == devices.idle_cards_key(offer.pool, offer.per_card):
        idle_cards = max(free[resource], 0) // amounts.UNIT
        return f"has {idle_cards} cards that no pod uses, of the {device_count} that it needs whole"
    if offer and resource == offer.pool:
        free_units = max(free[resource], 0) // amounts.UNIT
        needed_units = candidate.device_option.allocation.units
        if needed_units > device_count:
            return f"has {free_units} free, of the {needed_units} shares that its memory takes"
        return f"has {free_units} free"
    needed = amounts.format_rounded(resource, candidate.need.amounts[resource])
    return f"has less than {needed} of {resource} free"


def _too_many_devices(
    option: AcceleratorOption, groups: Sequence[CandidateGroup], inventory: Inventory
) -> Iterator[str]:
    """Yield a sentence if the option needs more devices than any node has, free or not."""
    largest = 0
    for group in groups:
        if offer := group.offer:
            units = inventory.nodes[group.nodes.first].devices.counts[offer]
            units_per_device = offer.per_card if offer.card_memory else 1
            largest = max(largest, units // units_per_device)
    if 0 < largest < option.group.devices:
        yield f"That is more than any node has: the largest has {largest}, and a replica cannot span nodes."


def _memory_advice(option: AcceleratorOption, groups: Sequence[CandidateGroup]) -> Iterator[str]:
    """Yield why the weights need so much memory, if every otherwise usable device is too small."""
    sizes = []
    for device_option in dict.fromkeys(group.device_option for group in groups):
        offer = device_option.allocation.offer
        if offer and not filters.accelerator_mismatch(option, offer):
            sizes.append(offer.memory or math.inf)
    largest = max(sizes, default=math.inf)
    if largest < (option.group.min_memory or 0):
        yield option.group.why_too_small(int(largest))


def _disk_advice(option: AcceleratorOption, causes: Sequence[_NodeCause]) -> Iterator[str]:
    """Yield why the pod needs so much disk, if a node lacks it."""
    lacks_disk = any("ephemeral-storage" in cause.clause for cause in causes)
    if lacks_disk and option.group.download and any(map(estimates.downloads_to_node, option.pods)):
        yield (
            f"Its pod downloads {option.group.download / 1e9:.3g} GB of weights to the node's disk; "
            "to keep them on a volume, set spec.modelCache.claimName."
        )


def _about_nodes(sets: Sequence[NodeSet], clause: str) -> str:
    """Return a sentence such as "a is cordoned, like b, c and 2 more"."""
    nodes = functools.reduce(operator.or_, sets)
    first, *others = itertools.islice(nodes, _MAX_NODE_NAMES)
    if not others:
        return f"{first} {clause}."
    more = f" and {len(nodes) - _MAX_NODE_NAMES} more" if len(nodes) > _MAX_NODE_NAMES else ""
    return f"{first} {clause}, like {', '.join(others)}{more}."
