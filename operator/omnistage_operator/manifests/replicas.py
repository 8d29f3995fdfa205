"""One replica as it is created: its pods with their devices and their node, and the claim that they share."""

import json
from collections.abc import Sequence

from omnistage_api import Json, platforms
from omnistage_operator import constraints, devices, names, observed
from omnistage_operator.devices import Offer
from omnistage_operator.manifests import common, stage_pods
from omnistage_operator.units import Option

_CLAIM = "devices"


def pinned(option: Option, offer: Offer | None, booked: int, name: str, node: str, why: str) -> list[Json]:
    """The claim comes first, if there is one. `booked` is the number of the node's units that it uses up."""
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    notes = {names.NODE: node, names.WHY: why} | (
        {names.BOOKED: str(booked)} if booked > option.group.devices else {}
    )
    pods = _pods(option, offer, name, [here], notes)
    return [_claim(option, offer, name, node), *pods] if offer and offer.selector is not None else pods


def floating(option: Option, offer: Offer | None, name: str, terms: list[Json], why: str) -> list[Json]:
    """For any node that meets the terms, which may be one that an autoscaler has yet to make."""
    return _pods(option, offer, name, terms, {names.WHY: why})


def taint_keys(offer: Offer) -> list[str]:
    """Accelerator nodes are tainted with the resource's name, or with the vendor's usual one."""
    vendor = platforms.VENDORS[offer.platform].resources[0]
    return list(dict.fromkeys([vendor] if offer.selector is not None else [vendor, offer.resource]))


def _pods(
    option: Option, offer: Offer | None, name: str, terms: list[Json], notes: dict[str, str]
) -> list[Json]:
    namespace = option.revision.pipeline.metadata.namespace
    members = (
        [name] if len(option.pods) == 1 else [names.child(name, str(n)) for n in range(len(option.pods))]
    )
    annotations = notes | {names.REPLICA: name, names.MEMBERS: str(len(members)), names.SIZING: option.sizing}
    if offer:
        annotations[names.RESOURCE] = offer.resource
    pods = []
    for index, (member, pod) in enumerate(zip(members, option.pods, strict=True)):
        required = constraints.both(constraints.required_terms(pod["spec"]), terms)
        affinity = {"affinity": {"nodeAffinity": {constraints.REQUIRED: {"nodeSelectorTerms": required}}}}
        layers = [
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": member, "namespace": namespace}},
            pod,
            _devices(offer, option.group.devices, name) if offer else {},
            _in_turn(option, pod, members, index) if len(members) > 1 else {},
            {"metadata": {"annotations": annotations}, "spec": affinity if required else {}},
        ]
        pods.append(common.layered(layers))
    return pods


def _devices(offer: Offer, count: int, claim: str) -> Json:
    if offer.selector is None:
        layer = stage_pods.container(
            resources=dict.fromkeys(("requests", "limits"), devices.limits(offer, count))
        )
    else:
        layer = stage_pods.container(resources={"claims": [{"name": _CLAIM}]})
        layer["spec"]["resourceClaims"] = [{"name": _CLAIM, "resourceClaimName": claim}]
    tolerations = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in taint_keys(offer)]
    return common.layered([layer, {"spec": {"tolerations": tolerations}}])


def _in_turn(option: Option, pod: Json, members: Sequence[str], index: int) -> Json:
    """A pod's name enters the DNS when it is ready, and the next one waits for that."""
    service = option.revision.name(option.revision.id)
    unit = json.loads(observed.annotation(pod, names.UNIT))
    if index:
        unit["after"] = f"{members[index - 1]}.{service}"
    spec = {"hostname": members[index], "subdomain": service}
    return {"metadata": {"annotations": {names.UNIT: json.dumps(unit)}}, "spec": spec}


def _claim(option: Option, offer: Offer, name: str, node: str) -> Json:
    request: Json = {
        "deviceClassName": offer.resource,
        "allocationMode": "ExactCount",
        "count": option.group.devices,
    }
    if offer.selector:
        request["selectors"] = [{"cel": {"expression": offer.selector}}]
    metadata = {
        "name": name,
        "namespace": option.revision.pipeline.metadata.namespace,
        "labels": option.revision.labels("stage"),
        "annotations": {names.NODE: node, names.POOL: offer.pool},
    }
    spec = {"devices": {"requests": [{"name": _CLAIM, "exactly": request}]}}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata, "spec": spec}
