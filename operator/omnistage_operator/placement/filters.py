"""Whether one replica can go on one node. Each "no" is a clause that reads on from the node's name."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import amounts, constraints
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.nodes import Node
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.devices import Offer
from omnistage_operator.manifests import replicas
from omnistage_operator.placement.candidates import Candidate, DeviceOption, all_candidates

Rejections: TypeAlias = Mapping[tuple[str, str], str]
"""What was said when a stage's pod was refused on a node, by (stage, node)."""


def feasible_candidates(
    unit: PlacementUnit, inventory: Inventory, refused: Rejections
) -> Iterator[Candidate]:
    """The spots that would do if they were free."""
    unsuitable = functools.cache(device_mismatch)
    for option in unit.options:
        for candidate in all_candidates(unit, option, inventory):
            if not (
                candidate.device_option.option.rejection
                or unsuitable(candidate.device_option)
                or node_mismatch(candidate, inventory, refused)
            ):
                yield candidate


def is_free(candidate: Candidate, inventory: Inventory) -> bool:
    if amounts.first_shortage(candidate.need.amounts, inventory.free[candidate.node]):
        return False
    return not (quota_shortage(candidate.need, inventory) or volume_conflict(candidate, inventory))


def device_mismatch(device_option: DeviceOption) -> str | None:
    option, (offer, _) = device_option.option, device_option.allocation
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
    """Why the accelerator entry or its image rules these devices out, whatever the stage's weights."""
    kind, products = devices.unit_noun(offer), option.entry.products
    if products and not any(devices.is_product(offer, name) for name in products):
        return f"has {offer.product} {kind}" if offer.product else "does not say which product it has"
    if clause := option.stage_image.mismatch(offer):
        return clause
    if option.min_memory and not devices.has_memory(offer, option.min_memory):
        return (
            f"has {devices.format_size(offer.memory)} {kind}"
            if offer.memory
            else "does not say how large its cards are"
        )
    return None


def node_mismatch(candidate: Candidate, inventory: Inventory, refused: Rejections) -> str | None:
    node, (option, offer) = inventory.nodes[candidate.node], candidate.device_option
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
        and architecture not in devices.architectures(platform, inventory.table)
    ):
        return f"is {architecture}, which the {platform} image is not built for"
    for pod in option.pods:
        if clause := _against_pod(pod["spec"], node, offer):
            return clause
    for claim in candidate.need.volumes:
        if claim in inventory.volumes and not constraints.node_matches(
            inventory.volumes[claim].terms, node.name, node.labels
        ):
            return f"is outside the zone of the volume {claim[1]}"
        if claim not in inventory.volumes and inventory.knows_all_volumes:
            return f"cannot mount the claim {claim[1]}, which does not exist"
    return "has refused it" if (candidate.unit.name, node.name) in refused else None


def _against_pod(spec: Json, node: Node, offer: Offer | None) -> str | None:
    for taint in node.taints:
        own = offer and taint.effect == "NoSchedule" and taint.key in replicas.taint_keys(offer)
        if not own and not constraints.is_tolerated(taint, spec.get("tolerations") or []):
            return f"has the taint {taint.key}"
    for key, value in (spec.get("nodeSelector") or {}).items():
        if node.labels.get(key) != value:
            return f"lacks the label {key}={value}"
    if not constraints.node_matches(constraints.required_terms(spec), node.name, node.labels):
        return "is outside the node affinity"
    return None


def volume_conflict(candidate: Candidate, inventory: Inventory) -> str | None:
    for claim in candidate.need.volumes:
        volume, users = inventory.volumes.get(claim), inventory.mounts.get(claim, Counter())
        if volume is None or volume.is_multi_node:
            continue
        if "ReadWriteOncePod" in volume.modes and users.total() + candidate.need.volumes.count(claim) > 1:
            return f"cannot mount the claim {claim[1]}, which serves only one pod"
        if users and candidate.node not in users:
            return f"cannot mount the claim {claim[1]}, which is ReadWriteOnce and in use on {min(users)}"
    return None


def quota_shortage(need: Reservation, inventory: Inventory) -> str | None:
    """A whole sentence, since it is about no node."""
    for quota in inventory.quotas.get(need.charge.namespace, ()) if need.charge else ():
        if need.charge and (name := quota.shortage(need.charge)):
            left, asked = (
                amounts.format_rounded(name, n) for n in (max(quota.left[name], 0), need.charge.usage[name])
            )
            return f"The ResourceQuota {quota.name} has {left} {name} left, of the {asked} needed."
    return None
