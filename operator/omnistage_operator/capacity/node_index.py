"""The node index: the sets of nodes that share a property which no pod can change.

It is built again when a node is added, removed or changed.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TypeVar

from omnistage_api import Json
from omnistage_operator.capacity.node_sets import NodeNumbering, NodeSet
from omnistage_operator.capacity.nodes import ARCHITECTURE, OPERATING_SYSTEM, Node

_Key = TypeVar("_Key", bound=Hashable)


class NodeIndex:
    """A cluster's nodes, grouped by profile, by label and by NVLink domain."""

    def __init__(self, nodes: Mapping[str, Node], numbering: NodeNumbering | None = None) -> None:
        self.numbering = numbering or NodeNumbering(nodes)
        self.nodes = {name: nodes[name] for name in self.numbering.names}
        self.profiles = list(self._group_by(_profile).values())
        """The sets of nodes with the same devices, resource names, taints, state and system."""
        self._by_label: dict[str, Mapping[str | None, NodeSet]] = {}

    def by_label(self, key: str) -> Mapping[str | None, NodeSet]:
        """Return the nodes with each value of a label. None stands for an absent label."""
        if key not in self._by_label:
            self._by_label[key] = self._group_by(lambda node: node.labels.get(key))
        return self._by_label[key]

    @functools.cached_property
    def by_domain(self) -> Mapping[str | None, NodeSet]:
        return self._group_by(lambda node: node.devices.domain)

    @functools.cached_property
    def with_notes(self) -> NodeSet:
        """The nodes on which some device or label was skipped."""
        return self.numbering.set_of(name for name, node in self.nodes.items() if node.devices.notes)

    def sets_named_by(self, term: Json) -> Iterator[NodeSet]:
        """Yield sets such that a node selector term treats two nodes alike if they are in the same sets."""
        for requirement in term.get("matchExpressions") or []:
            by_value = self.by_label(requirement.get("key"))
            if requirement.get("operator") in ("In", "NotIn"):
                values = map(str, requirement.get("values") or [])
                yield self.numbering.union(by_value[value] for value in values if value in by_value)
            elif requirement.get("operator") in ("Gt", "Lt"):
                yield from by_value.values()
            elif None in by_value:
                yield by_value[None]
        for requirement in term.get("matchFields") or []:
            yield self.numbering.set_of(map(str, requirement.get("values") or []))

    def _group_by(self, key: Callable[[Node], _Key]) -> dict[_Key, NodeSet]:
        names_by_key: dict[_Key, list[str]] = defaultdict(list)
        for name, node in self.nodes.items():
            names_by_key[key(node)].append(name)
        return {value: self.numbering.set_of(names) for value, names in names_by_key.items()}


def _profile(node: Node) -> Hashable:
    return (
        tuple(node.devices.counts.items()),
        frozenset(node.allocatable),
        tuple(node.taints),
        node.cordoned,
        node.ready,
        node.labels.get(OPERATING_SYSTEM),
        node.labels.get(ARCHITECTURE),
    )
