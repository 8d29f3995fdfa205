"""The free resources of every node, with an index that finds the nodes which have enough of them.

It is a bit-sliced index: for each resource and each binary digit, it has the set of the nodes whose free
amount has a 1 there. So a comparison of all nodes with an amount takes one set operation for each digit. In
the slices, an overbooked node has 0 free.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from omnistage_operator.capacity import node_sets
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.node_sets import NodeMap, NodeNumbering, NodeSet

_Slices: TypeAlias = Sequence[int]
"""The bits of a `NodeSet` for each binary digit, from the lowest digit."""


class FreeCapacity(Mapping[str, Amounts]):
    """An immutable mapping from a node's name to its free amounts."""

    def __init__(
        self, by_node: NodeMap[Amounts], slices: Mapping[str, _Slices], overbooked: Mapping[str, int]
    ) -> None:
        self._by_node = by_node
        self._numbering = by_node.numbering
        self._slices = slices
        self._overbooked = overbooked
        """By resource, the bits of the nodes whose free amount is negative."""
        self._comparisons: dict[tuple[str, int], NodeSet] = {}

    @classmethod
    def of(cls, numbering: NodeNumbering, free: Mapping[str, Amounts]) -> "FreeCapacity":
        nothing: NodeMap[Amounts] = node_sets.node_map(numbering, ({} for _ in numbering.names))
        return cls(nothing, {}, {}).updated(free)

    def __getitem__(self, name: str) -> Amounts:
        return self._by_node[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_node)

    def __len__(self) -> int:
        return len(self._by_node)

    def updated(self, changes: Mapping[str, Amounts]) -> "FreeCapacity":
        """Return a copy in which some nodes have other amounts of the same resources, or of more."""
        if not changes:
            return self
        changed: dict[str, list[int]] = {}
        overbooked = dict(self._overbooked)
        for name, free in changes.items():
            node_bit = 1 << self._numbering.numbers[name]
            before = self._by_node[name]
            for resource, amount in free.items():
                old_amount = before.get(resource, 0)
                if (amount < 0) != (old_amount < 0):
                    overbooked[resource] = overbooked.get(resource, 0) ^ node_bit
                flipped = max(amount, 0) ^ max(old_amount, 0)
                if not flipped:
                    continue
                if resource not in changed:
                    changed[resource] = list(self._slices.get(resource, ()))
                slices = changed[resource]
                slices += [0] * (flipped.bit_length() - len(slices))
                for digit in node_sets.set_bits(flipped):
                    slices[digit] ^= node_bit
        return FreeCapacity(self._by_node.updated(changes), {**self._slices, **changed}, overbooked)

    def changed_since(self, earlier: "FreeCapacity") -> Iterator[str]:
        """Yield the nodes that may have changed, or whose amounts may have."""
        return self._by_node.changed_since(earlier._by_node)

    def total(self, resource: str) -> int:
        return sum(bits.bit_count() << digit for digit, bits in enumerate(self._slices.get(resource, ())))

    def having(self, wanted: Amounts) -> NodeSet:
        """Return the nodes that have at least these amounts free."""
        nodes = self._numbering.all()
        for comparison in wanted.items():
            if comparison not in self._comparisons:
                self._comparisons[comparison] = self._at_least(*comparison)
            nodes &= self._comparisons[comparison]
        return nodes

    def split_by_amount(self, nodes: NodeSet, resources: Sequence[str]) -> list[NodeSet]:
        """Return parts of `nodes`, in each of which the free amounts of these resources are the same."""
        slices = (bits for resource in resources for bits in self._slices.get(resource, ()))
        overbooked = nodes & self._numbering.union(
            NodeSet(self._numbering, self._overbooked.get(resource, 0)) for resource in resources
        )
        parts = (nodes - overbooked).split(NodeSet(self._numbering, bits) for bits in slices if bits)
        return [*parts, *(self._numbering.set_of([name]) for name in overbooked)]

    def _at_least(self, resource: str, amount: int) -> NodeSet:
        slices = self._slices.get(resource, ())
        if amount >= 1 << len(slices):
            return NodeSet(self._numbering, 0)
        # After each digit, these are the nodes that have enough if only the digits so far are compared.
        enough = self._numbering.all().bits
        for digit, ones in enumerate(slices):
            enough = enough & ones if max(amount, 0) >> digit & 1 else enough | ones
        return NodeSet(self._numbering, enough)
