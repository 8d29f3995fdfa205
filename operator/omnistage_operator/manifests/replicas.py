"""Builds one replica: its pods with their nodes and devices, and the ResourceClaims that they use."""

from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api import Json, platforms
from omnistage_operator import devices, names
from omnistage_operator.capacity import constraints
from omnistage_operator.desired.units import AcceleratorOption
from omnistage_operator.devices import Offer
from omnistage_operator.manifests import compile_cache
from omnistage_operator.podspec import common, runtimes

_CLAIM = "devices"


class PartPlacement(NamedTuple):
    """How and where one part of a replica is to run."""

    option: AcceleratorOption
    offer: Offer | None
    """The kind of device that it requests, or None if it runs on the CPU."""
    terms: list[Json]
    """The node selector terms of its required node affinity."""
    annotations: dict[str, str]


def pinned(
    option: AcceleratorOption,
    offer: Offer | None,
    reserved_units: int,
    node: str,
    why: str,
    terms: list[Json],
) -> PartPlacement:
    """Return a placement on one node, which must also meet the `terms`.

    `reserved_units` is how many of the node's devices or shares the part reserves, which may be more than it
    requests.
    """
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    annotations = {names.NODE: node, names.WHY: why}
    if reserved_units > option.group.devices:
        annotations[names.BOOKED] = str(reserved_units)
    return PartPlacement(option, offer, constraints.intersect_terms(terms, [on_node]), annotations)


def unpinned(
    option: AcceleratorOption, offer: Offer | None, terms: list[Json], exclusions: list[Json], why: str
) -> PartPlacement:
    """Return a placement on any node that meets both lists of terms, which an autoscaler may have to add."""
    annotations = {names.WHY: why}
    if exclusions:
        annotations[names.EXCLUSIONS] = names.digest(exclusions)
    return PartPlacement(option, offer, constraints.intersect_terms(terms, exclusions), annotations)


def build(role: str, name: str, placements: Sequence[PartPlacement]) -> list[Json]:
    """Return the ResourceClaims and then the pods of a replica, given the placement of each of its parts."""
    revision = placements[0].option.revision
    pod_count = sum(len(placement.option.pods) for placement in placements)
    claims: list[Json] = []
    pods: list[Json] = []
    for part_index, placement in enumerate(placements):
        part_name = _numbered(name, part_index, len(placements))
        offer = placement.offer
        if offer and _uses_claim(offer):
            claims.append(_claim(placement.option, offer, part_name, placement.annotations[names.NODE]))
        for template in placement.option.pods_on(offer):
            index = len(pods)
            # A long name ends in a hash, so the order of the pods needs an annotation.
            metadata = {"name": _numbered(name, index, pod_count), "annotations": {names.INDEX: str(index)}}
            identity = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
            pods.append(
                common.merge_layers([identity, template, *_node_layers(placement, part_name, template)])
            )

    groups = [(placement.option.entry, placement.option.group) for placement in placements]
    peer_layers = runtimes.for_pipeline(revision.resolved).peer_layers(revision, name, pods, groups)
    pods = [common.merge_layers([pod, layer]) for pod, layer in zip(pods, peer_layers, strict=True)]
    shared_metadata = {
        "namespace": revision.pipeline.metadata.namespace,
        "labels": {names.STAGE: revision.name(role)},
        "annotations": {names.REPLICA: name, names.MEMBERS: str(pod_count)},
    }
    objects = [common.merge_layers([body, {"metadata": shared_metadata}]) for body in (*claims, *pods)]
    for body in objects:
        # A pod template must not make a pod count as moved, which would use up the cluster's hourly limit.
        body["metadata"]["annotations"].pop(names.PREDECESSOR, None)
    return objects


def taint_keys(offer: Offer) -> list[str]:
    """Return the taints that a pod with these devices tolerates: the vendor's usual resource, and its own."""
    vendor_resource = platforms.VENDORS[offer.platform].resources[0]
    if _uses_claim(offer) or offer.resource == vendor_resource:
        return [vendor_resource]
    return [vendor_resource, offer.resource]


def device_layer(offer: Offer, count: int, claim_name: str = "") -> Json:
    """Return the layer that requests the devices, and tolerates their taints."""
    if _uses_claim(offer):
        layer = common.stage_container(resources={"claims": [{"name": _CLAIM}]})
        layer["spec"]["resourceClaims"] = [{"name": _CLAIM, "resourceClaimName": claim_name}]
    else:
        limits = devices.container_limits(offer, count)
        layer = common.stage_container(resources={"requests": limits, "limits": limits})
    tolerations = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in taint_keys(offer)]
    return common.merge_layers([layer, {"spec": {"tolerations": tolerations}}])


def _uses_claim(offer: Offer) -> bool:
    """Return whether the devices come from DRA, and not from a device plugin."""
    return offer.selector is not None


def _numbered(name: str, index: int, count: int) -> str:
    return name if count == 1 else names.child(name, str(index))


def _node_layers(placement: PartPlacement, part_name: str, pod: Json) -> list[Json]:
    """Return the layers that give a pod its devices, its compile cache and its node affinity."""
    option = placement.option
    offer = placement.offer
    annotations = placement.annotations | {names.PART: part_name, names.SIZING: option.sizing}
    if offer:
        annotations[names.RESOURCE] = offer.resource
    required = constraints.intersect_terms(constraints.required_terms(pod["spec"]), placement.terms)
    affinity = {"affinity": {"nodeAffinity": {constraints.REQUIRED: {"nodeSelectorTerms": required}}}}
    return [
        device_layer(offer, option.group.devices, part_name) if offer else {},
        compile_cache.layer(option, offer, pod),
        {"metadata": {"annotations": annotations}, "spec": affinity if required else {}},
    ]


def _claim(option: AcceleratorOption, offer: Offer, name: str, node: str) -> Json:
    request: Json = {
        "deviceClassName": offer.resource,
        "allocationMode": "ExactCount",
        "count": option.group.devices,
    }
    if offer.selector:
        request["selectors"] = [{"cel": {"expression": offer.selector}}]
    metadata = {
        "name": name,
        "labels": option.revision.labels("stage"),
        "annotations": {names.NODE: node, names.POOL: offer.pool},
    }
    spec = {"devices": {"requests": [{"name": _CLAIM, "exactly": request}]}}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata, "spec": spec}
