"""Amounts of resources for every node, with an index that finds the nodes which have enough of them.

It is a bit-sliced index: for each resource and each binary digit, it has the set of the nodes whose amount
has a 1 there. So a comparison or an addition for all nodes takes a few set operations for each digit. In the
slices, a negative amount counts as 0.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from omnistage_operator.capacity import node_sets
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.node_sets import NodeMap, NodeNumbering, NodeSet

_Slices: TypeAlias = Sequence[int]
"""The bits of a `NodeSet` for each binary digit, from the lowest digit."""


class NodeAmounts(Mapping[str, Amounts]):
    """An immutable mapping from each node's name to its amounts, such as those that are free."""

    def __init__(
        self, by_node: NodeMap[Amounts], slices: Mapping[str, _Slices], negative: Mapping[str, int]
    ) -> None:
        self._by_node = by_node
        self._numbering = by_node.numbering
        self._slices = slices
        self._negative = negative
        """By resource, the bits of the nodes whose amount is negative."""
        self._comparisons: dict[tuple[str, int], int] = {}

    @classmethod
    def of(cls, numbering: NodeNumbering, by_node: Mapping[str, Amounts]) -> "NodeAmounts":
        """Return these amounts. The other nodes of the numbering have none."""
        nothing: Amounts = {}
        return cls(node_sets.node_map(numbering, [nothing] * len(numbering.names)), {}, {}).updated(by_node)

    def __getitem__(self, name: str) -> Amounts:
        return self._by_node[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_node)

    def __len__(self) -> int:
        return len(self._by_node)

    def updated(self, changes: Mapping[str, Amounts]) -> "NodeAmounts":
        """Return a copy in which some nodes have other amounts."""
        if not changes:
            return self
        changed: dict[str, list[int]] = {}
        negative = dict(self._negative)
        for name, after in changes.items():
            node_bit = 1 << self._numbering.numbers[name]
            before = self._by_node[name]
            for resource in {*before, *after}:
                old_amount = before.get(resource, 0)
                new_amount = after.get(resource, 0)
                if old_amount == new_amount:
                    continue
                if (old_amount < 0) != (new_amount < 0):
                    negative[resource] = negative.get(resource, 0) ^ node_bit
                if resource not in changed:
                    changed[resource] = list(self._slices.get(resource, ()))
                slices = changed[resource]
                flipped = max(old_amount, 0) ^ max(new_amount, 0)
                slices += [0] * (flipped.bit_length() - len(slices))
                for digit in node_sets.set_bits(flipped):
                    slices[digit] ^= node_bit
        return NodeAmounts(self._by_node.updated(changes), {**self._slices, **changed}, negative)

    def restricted_to(self, numbering: NodeNumbering) -> "NodeAmounts":
        """Return the amounts of the nodes in another numbering, which has some of these nodes."""
        return NodeAmounts.of(numbering, {name: self[name] for name in numbering.names})

    def changed_since(self, earlier: "NodeAmounts") -> Iterator[str]:
        """Yield the nodes that may have changed, or whose amounts may have."""
        return self._by_node.changed_since(earlier._by_node)

    def total(self, resource: str) -> int:
        return sum(bits.bit_count() << digit for digit, bits in enumerate(self._slices.get(resource, ())))

    def having(self, wanted: Amounts) -> NodeSet:
        """Return the nodes that have at least these amounts."""
        everywhere = self._numbering.all().bits
        bits = everywhere
        for comparison in wanted.items():
            if comparison not in self._comparisons:
                resource, amount = comparison
                self._comparisons[comparison] = _at_least(self._slices.get(resource, ()), amount, everywhere)
            bits &= self._comparisons[comparison]
        return NodeSet(self._numbering, bits)

    def having_with(self, others: Sequence["NodeAmounts"], wanted: Amounts) -> NodeSet:
        """Return the nodes that have at least these amounts, if the others' amounts are added."""
        bits = self._numbering.all().bits
        for resource, amount in wanted.items():
            total = functools.reduce(_add, (term._slices.get(resource, ()) for term in (self, *others)))
            bits = _at_least(total, amount, bits)
        return NodeSet(self._numbering, bits)

    def split_by_amount(self, nodes: NodeSet, resources: Sequence[str]) -> list[NodeSet]:
        """Return parts of `nodes`, in each of which the amounts of these resources are the same."""
        numbering = self._numbering
        negative = nodes & numbering.union(
            NodeSet(numbering, self._negative.get(name, 0)) for name in resources
        )
        slices = (bits for resource in resources for bits in self._slices.get(resource, ()))
        parts = (nodes - negative).split(NodeSet(numbering, bits) for bits in slices if bits)
        return [*parts, *(numbering.set_of([name]) for name in negative)]


def _at_least(slices: _Slices, amount: int, among: int) -> int:
    """Return the bits of those nodes in `among` that have at least the amount."""
    if amount <= 0:
        return among
    if amount.bit_length() > len(slices):
        return 0
    # After each digit, these are the nodes that have enough if only the digits so far are compared.
    enough = among
    for digit, ones in enumerate(slices):
        enough = enough & ones if amount >> digit & 1 else enough | ones
    return enough & among


def _add(left: _Slices, right: _Slices) -> _Slices:
    total = []
    carry = 0
    for left_ones, right_ones in itertools.zip_longest(left, right, fillvalue=0):
        either = left_ones ^ right_ones
        total.append(either ^ carry)
        carry = (left_ones & right_ones) | (either & carry)
    return [*total, carry]
