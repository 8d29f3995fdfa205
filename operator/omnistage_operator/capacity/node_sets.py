"""Sets and maps of nodes, whose operations cost about the same in a cluster of any size.

The nodes are numbered in the order of their names. A set has one bit for each node, so an intersection of
5,000 nodes is one operation on an integer of 625 bytes.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

_Value = TypeVar("_Value")
_PAGE_SIZE = 64


class NodeNumbering:
    """A number for each node. Sets and maps can be combined only if they have the same numbering."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(names)
        self.numbers = {name: number for number, name in enumerate(self.names)}

    def all(self) -> "NodeSet":
        return NodeSet(self, (1 << len(self.names)) - 1)

    def set_of(self, names: Iterable[str]) -> "NodeSet":
        """Return the set of these nodes. Names that have no number are ignored."""
        bits = 0
        for name in names:
            if name in self.numbers:
                bits |= 1 << self.numbers[name]
        return NodeSet(self, bits)

    def union(self, sets: Iterable["NodeSet"]) -> "NodeSet":
        bits = 0
        for nodes in sets:
            bits |= nodes.bits
        return NodeSet(self, bits)


class NodeSet:
    """An immutable set of node names, which it yields in order."""

    __slots__ = ("_numbering", "bits")

    def __init__(self, numbering: NodeNumbering, bits: int) -> None:
        self._numbering = numbering
        self.bits = bits

    def __and__(self, other: "NodeSet") -> "NodeSet":
        return NodeSet(self._numbering, self.bits & other.bits)

    def __or__(self, other: "NodeSet") -> "NodeSet":
        return NodeSet(self._numbering, self.bits | other.bits)

    def __sub__(self, other: "NodeSet") -> "NodeSet":
        return NodeSet(self._numbering, self.bits ^ (self.bits & other.bits))

    def __bool__(self) -> bool:
        return self.bits != 0

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __contains__(self, name: str) -> bool:
        number = self._numbering.numbers.get(name)
        return number is not None and self.bits >> number & 1 == 1

    def __iter__(self) -> Iterator[str]:
        return map(self._numbering.names.__getitem__, set_bits(self.bits))

    @property
    def first(self) -> str:
        return next(iter(self))

    def split(self, others: Iterable["NodeSet"]) -> list["NodeSet"]:
        """Return the fewest parts of this set such that each is wholly inside or outside every other set."""
        parts = [self] if self else []
        for other in others:
            if self.bits & other.bits:
                parts = [half for part in parts for half in (part & other, part - other) if half]
        return parts


class NodeMap(Mapping[str, _Value]):
    """An immutable mapping with a value for every node. A changed copy shares its unchanged pages."""

    def __init__(self, numbering: NodeNumbering, pages: Sequence[Sequence[_Value]]) -> None:
        self.numbering = numbering
        self._pages = pages

    def __getitem__(self, name: str) -> _Value:
        page, offset = divmod(self.numbering.numbers[name], _PAGE_SIZE)
        return self._pages[page][offset]

    def __iter__(self) -> Iterator[str]:
        return iter(self.numbering.names)

    def __len__(self) -> int:
        return len(self.numbering.names)

    def updated(self, changes: Mapping[str, _Value]) -> "NodeMap[_Value]":
        """Return a copy with new values for some of the nodes."""
        pages = list(self._pages)
        for name, value in changes.items():
            page, offset = divmod(self.numbering.numbers[name], _PAGE_SIZE)
            values = list(pages[page])
            values[offset] = value
            pages[page] = values
        return NodeMap(self.numbering, pages)

    def changed_since(self, earlier: "NodeMap[_Value]") -> Iterator[str]:
        """Yield the nodes whose values have been replaced, or all nodes if the numbering has changed."""
        if earlier.numbering is not self.numbering:
            yield from self
            return
        for page, (old_values, new_values) in enumerate(zip(earlier._pages, self._pages, strict=True)):
            if old_values is new_values:
                continue
            for offset, value in enumerate(new_values):
                if value is not old_values[offset]:
                    yield self.numbering.names[page * _PAGE_SIZE + offset]


def node_map(numbering: NodeNumbering, values: Iterable[_Value]) -> NodeMap[_Value]:
    """Return the map of these values, which are in the order of the nodes' names."""
    listed = list(values)
    starts = range(0, len(listed), _PAGE_SIZE)
    return NodeMap(numbering, [listed[start : start + _PAGE_SIZE] for start in starts])


def set_bits(bits: int) -> Iterator[int]:
    """Yield the position of each 1 in a number that is not negative, from the lowest."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
