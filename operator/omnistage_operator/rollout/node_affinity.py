"""The node affinity of stage pods, written so that a node autoscaler can act on it.

Karpenter ignores a pending pod that has `matchFields` or that names `kubernetes.io/hostname`. When it
replaces a node, it reads the `matchExpressions` of the pods there to choose the new one.
"""

from collections.abc import Mapping, Sequence

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import constraints
from omnistage_operator.capacity.nodes import ZONE, Node
from omnistage_operator.desired.units import AcceleratorOption
from omnistage_operator.devices.node_selectors import requirement

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_HOSTNAME = "kubernetes.io/hostname"
_KARPENTER_POOL = "karpenter.sh/nodepool"
# The node groups of EKS, eksctl, GKE and AKS, which the cluster autoscaler grows.
_NODE_GROUPS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
)
_MAX_VALUES = 200


def suitable_terms(
    option: AcceleratorOption, table: devices.DeviceTable, cloud_only: bool = False
) -> list[Json]:
    """Return the terms for a node that can run the pods. Raises ValueError if no label selects it."""
    platform = option.entry.platform
    terms: list[Json] = []
    if option.group.devices:
        terms = devices.product_terms(platform, option.entry.products, option.required_memory, table)
    if option.group.devices > 1:
        terms = terms or devices.whole_card_terms(platform, table)
    if option.group.devices:
        runs_image = devices.image_terms(
            platform,
            option.stage_image,
            option.entry.products,
            table,
            bfloat16=option.asks_for_bfloat16,
            cloud_only=cloud_only,
        )
        terms = constraints.intersect_terms(terms, runs_image)
    if option.entry.image:
        return terms
    architecture = requirement("kubernetes.io/arch", "In", devices.architectures(platform, table))
    return constraints.intersect_terms(terms, [{"matchExpressions": [architecture]}])


def replacement_terms(node: Node, option: AcceleratorOption, table: devices.DeviceTable) -> list[Json]:
    """Return the terms to add to a pinned pod, so that a replacement for its node can run it too.

    There are none if the node itself does not meet them, as when only a ResourceSlice describes its devices.
    """
    try:
        terms = suitable_terms(option, table, cloud_only=True)
    except ValueError:
        return []
    return terms if constraints.node_matches(terms, node.name, node.labels) else []


def exclusion_terms(
    unsuitable: Sequence[Node], rejecting: Sequence[Node], nodes: Mapping[str, Node]
) -> list[Json]:
    """Return terms that exclude the nodes with `unsuitable` devices, and those that rejected the pods.

    Karpenter accepts no label that names one node. So a node's whole instance type is excluded: everywhere if
    its devices are unsuitable, and only in its own zone and NodePool if it rejected the pods.
    """
    if _has_only_node_groups([*unsuitable, *rejecting], nodes):
        return _different_from([*unsuitable, *rejecting], [_HOSTNAME])
    other_type = _different_from(unsuitable, [_INSTANCE_TYPE])
    other_type_or_location = _different_from(rejecting, [_INSTANCE_TYPE, ZONE, _KARPENTER_POOL])
    return constraints.intersect_terms(other_type, other_type_or_location)


def _has_only_node_groups(excluded: Sequence[Node], nodes: Mapping[str, Node]) -> bool:
    """Return whether new nodes come from the cluster autoscaler, as copies of the excluded ones."""
    if any(_KARPENTER_POOL in node.labels for node in nodes.values()):
        return False
    return all(any(key in node.labels for key in _NODE_GROUPS) for node in excluded)


def _different_from(excluded: Sequence[Node], keys: Sequence[str]) -> list[Json]:
    """Return a term for each key. It matches the nodes whose label differs from every `excluded` node's."""
    if not excluded:
        return []
    terms = []
    for key in keys:
        values = sorted({node.labels[key] for node in excluded if key in node.labels})
        rules = [requirement(key, "NotIn", values[:_MAX_VALUES])] if values else []
        if any(key not in node.labels for node in excluded):
            rules.append(requirement(key, "Exists"))
        terms.append({"matchExpressions": rules})
    return terms
