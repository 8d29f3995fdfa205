"""Filters: whether one unit can run on one node, as in kube-scheduler's filter phase.

A filter returns None if the candidate passes. Otherwise it returns the cause as a clause that follows the
node's name, such as "is cordoned". `feasible_candidates` applies the filters that no reservation can change,
and `is_free` applies those that depend on the free capacity. `feasible_groups` and `free_groups` do the same
for many nodes at once.

A filter runs on one node of each group. So whatever it reads of a node must be in the node's profile (see
`NodeIndex`), or in `_sets_that_matter`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import amounts, constraints
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.node_sets import NodeSet
from omnistage_operator.capacity.nodes import ARCHITECTURE, OPERATING_SYSTEM, Node
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.devices import Offer
from omnistage_operator.manifests import replicas
from omnistage_operator.placement import candidates
from omnistage_operator.placement.candidates import Candidate, CandidateGroup, DeviceOption

Rejections: TypeAlias = Mapping[tuple[str, str], str]
"""By stage and node, the message with which kube-scheduler or the kubelet rejected the stage's pod there."""


def feasible_candidates(
    unit: PlacementUnit, inventory: Inventory, rejections: Rejections
) -> Iterator[Candidate]:
    """Yield the candidates that could run the unit if their capacity were free."""
    return candidates.in_order(feasible_groups(unit, inventory, rejections))


def feasible_groups(
    unit: PlacementUnit, inventory: Inventory, rejections: Rejections
) -> Iterator[CandidateGroup]:
    """Yield the groups of `feasible_candidates`, in the order of the unit's options."""
    for option in unit.options:
        for group in uniform_groups(unit, option, inventory, rejections):
            if not (
                group.option.rejection
                or device_mismatch(group.device_option)
                or node_mismatch(group.first, inventory, rejections)
            ):
                yield group


def uniform_groups(
    unit: PlacementUnit, option: AcceleratorOption, inventory: Inventory, rejections: Rejections
) -> Iterator[CandidateGroup]:
    """Yield all the option's candidates, in groups within which `node_mismatch` has one result."""
    for group in candidates.candidate_groups(unit, option, inventory):
        yield from map(group.on, group.nodes.split(_sets_that_matter(group, inventory, rejections)))


def free_groups(groups: Iterable[CandidateGroup], inventory: Inventory) -> Iterator[CandidateGroup]:
    """Yield the parts of the groups whose candidates pass `is_free`."""
    for group in groups:
        nodes = group.nodes & inventory.free.having(group.need.amounts)
        for part in split_by_mounts(group.on(nodes), inventory):
            if is_free(part.first, inventory):
                yield part


def split_by_mounts(group: CandidateGroup, inventory: Inventory) -> Iterator[CandidateGroup]:
    """Yield the parts of the group within which `volume_conflict` has one result."""
    mounting = [
        inventory.index.numbering.set_of(inventory.mounts.get(claim, ()))
        for claim in group.need.volumes
        if inventory.is_single_node_claim(claim)
    ]
    return map(group.on, group.nodes.split(mounting))


def is_free(candidate: Candidate, inventory: Inventory) -> bool:
    """Return whether the resources, the quota and the volumes that the candidate needs are available."""
    if amounts.first_shortage(candidate.need.amounts, inventory.free[candidate.node]):
        return False
    return not (quota_shortage(candidate.need, inventory) or volume_conflict(candidate, inventory))


def device_mismatch(device_option: DeviceOption) -> str | None:
    """Return why this kind of device cannot run the option on any node."""
    option = device_option.option
    offer = device_option.allocation.offer
    if offer is None:
        return None
    if clause := accelerator_mismatch(option, offer):
        return clause
    if offer.memory and offer.memory < (option.group.min_memory or 0):
        return f"has {devices.format_size(offer.memory)} {devices.unit_noun(offer)}"
    if len(option.pods) > 1 and offer.selector is None:
        return "offers its devices through a device plugin, where SharedClaim needs DRA"
    return devices.count_mismatch(offer, option.group.devices)


def accelerator_mismatch(option: AcceleratorOption, offer: Offer) -> str | None:
    """Return why the accelerator entry or its image rules these devices out, whatever the stage's weights."""
    if option.admission and offer.resource != option.admission.resource:
        return f"offers {offer.resource}, where Kueue has admitted {option.admission.resource}"
    products = option.entry.products
    if products and not any(devices.is_product(offer, name) for name in products):
        if not offer.product:
            return "does not say which product it has"
        return f"has {offer.product} {devices.unit_noun(offer)}"
    if clause := option.stage_image.mismatch(offer):
        return clause
    if option.min_memory and not devices.has_memory(offer, option.min_memory):
        if not offer.memory:
            return "does not say how large its cards are"
        return f"has {devices.format_size(offer.memory)} {devices.unit_noun(offer)}"
    return None


def node_mismatch(candidate: Candidate, inventory: Inventory, rejections: Rejections) -> str | None:
    """Return why the node cannot run the candidate's pods, whatever its devices and its free capacity."""
    node = inventory.nodes[candidate.node]
    option, offer = candidate.device_option
    if node.cordoned:
        return "is cordoned"
    if not node.ready:
        return "is not ready"
    if clause := _system_mismatch(option, node, inventory.table):
        return clause
    for pod in option.pods:
        if clause := _constraint_mismatch(pod["spec"], node, offer):
            return clause
    if clause := _volume_mismatch(candidate.need, node, inventory):
        return clause
    if (candidate.unit.name, node.name) in rejections:
        return "has rejected it recently"
    return None


def volume_conflict(candidate: Candidate, inventory: Inventory) -> str | None:
    """Return why a volume's access mode keeps the candidate from mounting it while other pods use it."""
    for claim in candidate.need.volumes:
        volume = inventory.volumes.get(claim)
        if volume is None or volume.is_multi_node:
            continue
        _, name = claim
        pods_by_node = inventory.mounts.get(claim, Counter())
        pod_count = pods_by_node.total() + candidate.need.volumes.count(claim)
        if "ReadWriteOncePod" in volume.access_modes and pod_count > 1:
            return f"cannot mount the claim {name}, which serves only one pod"
        if pods_by_node and candidate.node not in pods_by_node:
            return f"cannot mount the claim {name}, which is ReadWriteOnce and in use on {min(pods_by_node)}"
    return None


def quota_shortage(need: Reservation, inventory: Inventory) -> str | None:
    """Return which ResourceQuota the need would exceed. This is a whole sentence, as it is about no node."""
    charge = need.charge
    if charge is None:
        return None
    for quota in inventory.quotas.get(charge.namespace, ()):
        if resource := quota.shortage(charge):
            left = amounts.format_rounded(resource, max(quota.remaining[resource], 0))
            needed = amounts.format_rounded(resource, charge.usage[resource])
            return f"The ResourceQuota {quota.name} has {left} {resource} left, of the {needed} needed."
    return None


def _sets_that_matter(
    group: CandidateGroup, inventory: Inventory, rejections: Rejections
) -> Iterator[NodeSet]:
    """Yield the sets of nodes that the group's selectors, volumes and rejections tell from the others."""
    index = inventory.index
    terms = []
    for pod in group.option.pods:
        terms += constraints.required_terms(pod["spec"])
        for key, value in (pod["spec"].get("nodeSelector") or {}).items():
            terms.append({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]})
    for claim in group.need.volumes:
        if claim in inventory.volumes:
            terms += inventory.volumes[claim].node_terms
    for term in terms:
        yield from index.sets_named_by(term)
    yield index.numbering.set_of(node for stage, node in rejections if stage == group.unit.name)


def _system_mismatch(option: AcceleratorOption, node: Node, table: devices.DeviceTable) -> str | None:
    """Return why the image does not run on the node's operating system or CPU architecture."""
    system = node.labels.get(OPERATING_SYSTEM, "linux")
    if system != "linux":
        return f"runs {system}"
    architecture = node.labels.get(ARCHITECTURE)
    # Nothing is known about an image that the manifest names.
    if not architecture or option.entry.image:
        return None
    platform = option.entry.platform
    if architecture not in devices.architectures(platform, table):
        return f"is {architecture}, which the {platform} image is not built for"
    return None


def _constraint_mismatch(spec: Json, node: Node, offer: Offer | None) -> str | None:
    """Return why the node's taints, or the pod's node selector or node affinity, keep the pod off it."""
    for taint in node.taints:
        # When the pod is built, it gets a toleration for the taint of its own devices.
        is_device_taint = offer and taint.effect == "NoSchedule" and taint.key in replicas.taint_keys(offer)
        if not is_device_taint and not constraints.is_tolerated(taint, spec.get("tolerations") or []):
            return f"has the taint {taint.key}"
    for key, value in (spec.get("nodeSelector") or {}).items():
        if node.labels.get(key) != value:
            return f"lacks the label {key}={value}"
    if not constraints.node_matches(constraints.required_terms(spec), node.name, node.labels):
        return "is outside the node affinity"
    return None


def _volume_mismatch(need: Reservation, node: Node, inventory: Inventory) -> str | None:
    for claim in need.volumes:
        _, name = claim
        volume = inventory.volumes.get(claim)
        if volume is None:
            if inventory.knows_all_volumes:
                return f"cannot mount the claim {name}, which does not exist"
        elif not constraints.node_matches(volume.node_terms, node.name, node.labels):
            return f"is outside the zone of the volume {name}"
    return None
