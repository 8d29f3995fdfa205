"""One replica as it is created: its pods with their devices and nodes, and the claims that they share."""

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
    terms: list[Json]
    notes: dict[str, str]


def pinned(
    option: AcceleratorOption, offer: Offer | None, booked: int, node: str, why: str, terms: list[Json]
) -> PartPlacement:
    """Return a site on one node, which must meet the `terms`. It uses up `booked` of the node's units."""
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    shares = {names.BOOKED: str(booked)} if booked > option.group.devices else {}
    return PartPlacement(
        option, offer, constraints.intersect_terms(terms, [here]), {names.NODE: node, names.WHY: why} | shares
    )


def unpinned(
    option: AcceleratorOption, offer: Offer | None, terms: list[Json], exclusions: list[Json], why: str
) -> PartPlacement:
    """For any node that meets both lists of terms, which may be one that an autoscaler has yet to make."""
    notes = {names.WHY: why}
    if exclusions:
        notes[names.EXCLUSIONS] = names.digest(exclusions)
    return PartPlacement(option, offer, constraints.intersect_terms(terms, exclusions), notes)


def build(role: str, name: str, sites: Sequence[PartPlacement]) -> list[Json]:
    """The claims come first, if there are any."""
    revision, count = sites[0].option.revision, sum(len(site.option.pods) for site in sites)
    whole = {
        "namespace": revision.pipeline.metadata.namespace,
        "labels": {names.STAGE: revision.name(role)},
        "annotations": {names.REPLICA: name, names.MEMBERS: str(count)},
    }
    claims: list[Json] = []
    pods: list[Json] = []
    for index, site in enumerate(sites):
        part = _numbered(name, index, len(sites))
        if site.offer and site.offer.selector is not None:
            claims.append(_claim(site.option, site.offer, part, site.notes[names.NODE]))
        for pod in site.option.pods_on(site.offer):
            # A long name ends in a hash, so it cannot give the order.
            own = {"name": _numbered(name, len(pods), count), "annotations": {names.INDEX: str(len(pods))}}
            head = {"apiVersion": "v1", "kind": "Pod", "metadata": own}
            pods.append(common.merge_layers([head, pod, *_placing(site, part, pod)]))
    groups = [(site.option.entry, site.option.group) for site in sites]
    links = runtimes.for_pipeline(revision.resolved).links(revision, name, pods, groups)
    linked = map(common.merge_layers, zip(pods, links, strict=True))
    return [common.merge_layers([body, {"metadata": whole}]) for body in (*claims, *linked)]


def _numbered(name: str, index: int, count: int) -> str:
    return name if count == 1 else names.child(name, str(index))


def taint_keys(offer: Offer) -> list[str]:
    """Accelerator nodes are tainted with the resource's name, or with the vendor's usual one."""
    vendor = platforms.VENDORS[offer.platform].resources[0]
    return list(dict.fromkeys([vendor] if offer.selector is not None else [vendor, offer.resource]))


def _placing(site: PartPlacement, part: str, pod: Json) -> list[Json]:
    option, offer, terms, notes = site
    annotations = notes | {names.PART: part, names.SIZING: option.sizing}
    if offer:
        annotations[names.RESOURCE] = offer.resource
    required = constraints.intersect_terms(constraints.required_terms(pod["spec"]), terms)
    affinity = {"affinity": {"nodeAffinity": {constraints.REQUIRED: {"nodeSelectorTerms": required}}}}
    return [
        _devices(offer, option.group.devices, part) if offer else {},
        compile_cache.layer(option, offer, pod),
        {"metadata": {"annotations": annotations}, "spec": affinity if required else {}},
    ]


def _devices(offer: Offer, count: int, claim: str) -> Json:
    if offer.selector is None:
        layer = common.stage_container(
            resources=dict.fromkeys(("requests", "limits"), devices.container_limits(offer, count))
        )
    else:
        layer = common.stage_container(resources={"claims": [{"name": _CLAIM}]})
        layer["spec"]["resourceClaims"] = [{"name": _CLAIM, "resourceClaimName": claim}]
    tolerations = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in taint_keys(offer)]
    return common.merge_layers([layer, {"spec": {"tolerations": tolerations}}])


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
