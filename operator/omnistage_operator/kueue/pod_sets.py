"""Builds the pod sets that ask Kueue for a gang's quota.

Kueue chooses a flavor for each resource, but never between two resources. So a gang has several alternatives,
in the order of its accelerators, and each of them needs a Workload of its own.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator import devices, names
from omnistage_operator.capacity import constraints
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.devices.node_selectors import requirement
from omnistage_operator.kueue.workloads import Flavors, PodSetShape
from omnistage_operator.manifests import replicas
from omnistage_operator.placement import filters
from omnistage_operator.placement.candidates import DeviceOption
from omnistage_operator.podspec import common

_POD_FIELDS = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "priorityClassName",
    "runtimeClassName",
    "resources",
)
_CONTAINER_FIELDS = ("name", "resources", "restartPolicy")


class _Choice(NamedTuple):
    """An option of a unit on one extended resource, with the nodes whose devices suit it."""

    option: AcceleratorOption
    resource: str
    nodes: frozenset[str] = frozenset()


def alternatives(
    gangs: Sequence[Sequence[PlacementUnit]], inventory: Inventory, flavors: Flavors
) -> list[list[Json]]:
    """Return the `podSets` of each Workload that would let one of the gangs start, best first.

    The first has each unit on its first accelerator, the second on its second, and so on. Devices that no
    node has are left out, unless that leaves nothing, because an admission check may add nodes.
    """
    choices_of = functools.cache(lambda unit: _choices(unit, inventory))
    possible = [gang for gang in gangs if all(map(choices_of, gang))]
    found: list[list[Json]] = []
    for gang in possible or gangs[:1]:
        choices = [choices_of(unit) or _default_choice(unit, inventory) for unit in gang]
        if not all(choices):
            continue
        for rank in range(max(map(len, choices))):
            pod_sets = []
            for index, (unit, own) in enumerate(zip(gang, choices, strict=True)):
                template = _template(own[min(rank, len(own) - 1)], inventory, flavors)
                pod_sets.append(
                    {"name": names.child(unit.name, str(index)), "count": 1, "template": template}
                )
            if pod_sets not in found:
                found.append(pod_sets)
    return found


def shape_digest(option: AcceleratorOption) -> str:
    """Return the digest of the option's `PodSetShape`. A new image or new arguments do not change it."""
    entry = option.entry
    accelerator = entry.platform, entry.products, option.required_memory, option.group.devices
    return names.digest(_scheduling_spec(option, _CONTAINER_FIELDS), accelerator)


def _choices(unit: PlacementUnit, inventory: Inventory) -> list[_Choice]:
    """Return the unit's choices among the cluster's devices. Kueue admits no pod that names a DRA claim."""
    mismatch = functools.cache(filters.device_mismatch)
    choices = []
    for option in unit.options:
        if not option.group.devices:
            choices.append(_Choice(option, "", frozenset(inventory.nodes)))
            continue
        suitable: dict[devices.Offer, list[str]] = {}
        for node in inventory.nodes.values():
            for offer in node.devices.counts:
                is_candidate = offer.platform == option.entry.platform and offer.selector is None
                if is_candidate and not mismatch(DeviceOption(option, offer)):
                    suitable.setdefault(offer, []).append(node.name)
        whole_cards_first = sorted(
            suitable, key=lambda offer: (offer.shared, bool(offer.part), offer.resource)
        )
        for resource in dict.fromkeys(offer.resource for offer in whole_cards_first):
            nodes = (name for offer in suitable if offer.resource == resource for name in suitable[offer])
            choices.append(_Choice(option, resource, frozenset(nodes)))
    return choices


def _default_choice(unit: PlacementUnit, inventory: Inventory) -> list[_Choice]:
    """Return the unit's first option on its vendor's usual resource, unless its pods share a claim."""
    options = [option for option in unit.options[:1] if len(option.pods) == 1]
    return [
        _Choice(option, devices.default_resource(option.entry.platform, inventory.table))
        for option in options
    ]


def _template(choice: _Choice, inventory: Inventory, flavors: Flavors) -> Json:
    option, resource, _ = choice
    shape = PodSetShape(shape_digest(option), resource)
    spec = _scheduling_spec(option, (*_CONTAINER_FIELDS, "image"))
    annotations = {names.SHAPE: shape.digest, names.RESOURCE: shape.resource}
    layers = [{"metadata": {"annotations": annotations}, "spec": spec}]
    if resource:
        offer = devices.Offer(option.entry.platform, resource, resource)
        layers.append(replicas.device_layer(offer, option.group.devices))
    if exclusions := _flavor_exclusions(choice, inventory, flavors):
        terms = constraints.intersect_terms(
            constraints.required_terms(spec), [{"matchExpressions": exclusions}]
        )
        layers.append(
            {"spec": {"affinity": {"nodeAffinity": {constraints.REQUIRED: {"nodeSelectorTerms": terms}}}}}
        )
    return common.merge_layers(layers)


def _scheduling_spec(option: AcceleratorOption, container_fields: Sequence[str]) -> Json:
    """Return the fields of the option's pod that Kueue reads, without its devices."""
    spec = _without_default_disk(option).pods[0]["spec"]
    containers = {
        key: [_only(container, container_fields) for container in spec[key]]
        for key in ("initContainers", "containers")
        if spec.get(key)
    }
    return _only(spec, _POD_FIELDS) | containers


@functools.lru_cache(64)
def _without_default_disk(option: AcceleratorOption) -> AcceleratorOption:
    """Few ClusterQueues cover ephemeral storage, and Kueue admits no request that is not covered."""
    return dataclasses.replace(option, unreported=frozenset({"ephemeral-storage"}))


def _flavor_exclusions(choice: _Choice, inventory: Inventory, flavors: Flavors) -> list[Json]:
    """Return node requirements that rule out each flavor label that only unsuitable nodes have.

    Kueue compares a pod set with a flavor only on the keys of the flavor's own labels.
    """
    labels = {label for flavor in flavors.values() for label in flavor.get("nodeLabels", {}).items()}
    exclusions = []
    for key, value in sorted(labels) if choice.nodes else ():
        labelled = {node.name for node in inventory.nodes.values() if node.labels.get(key) == value}
        if labelled and labelled.isdisjoint(choice.nodes):
            exclusions.append(requirement(key, "NotIn", [value]))
    return exclusions


def _only(fields: Json, keys: Iterable[str]) -> Json:
    return {key: fields[key] for key in keys if key in fields}
