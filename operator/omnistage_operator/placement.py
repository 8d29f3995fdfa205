"""Finds a node for each of several units, or none at all.

The search goes through the units in order, those that need a device first, and backtracks when a later one
has no room. For each it prefers the earlier accelerator, then a node that keeps its edges short, then the
node with the fewest free devices, so that large ones stay whole. Names break ties.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from omnistage_api import platforms
from omnistage_operator import constraints
from omnistage_operator.inventory import Hold, Inventory
from omnistage_operator.units import Shape, Unit

# Proving that units cannot fit together may take exponential time, and one pipeline must not stall the rest.
_MAX_STEPS = 2000

Refused: TypeAlias = Mapping[tuple[str, str], str]
"""What was said when a stage's pod was refused on a node, by (stage, node)."""


class Spot(NamedTuple):
    unit: Unit
    shape: Shape
    node: str

    @property
    def hold(self) -> Hold:
        return Hold(self.node, self.shape.demand)


def place(
    units: Sequence[Unit], room: Inventory, refused: Refused, placed: Mapping[int, str]
) -> list[Spot] | None:
    """A spot for each unit, in the order given. `placed` has the node of each stage id that has a pod."""
    order = sorted(units, key=lambda unit: not any(shape.resource for shape in unit.shapes))
    search = _Search({unit: list(_allowed(unit, room, refused)) for unit in order})
    if not all(search.fitting(unit, room) for unit in order):
        return None
    spots = search.extend(order, room, placed)
    return spots and sorted(spots, key=lambda spot: units.index(spot.unit))


def _allowed(unit: Unit, room: Inventory, refused: Refused) -> Iterator[Spot]:
    for shape in unit.shapes:
        for name, node in room.nodes.items():
            if (unit.name, name) not in refused and not constraints.obstacle(shape.pod["spec"], node):
                yield Spot(unit, shape, name)


@dataclass
class _Search:
    allowed: Mapping[Unit, list[Spot]]
    steps: int = 0

    def __post_init__(self) -> None:
        self._on_node: dict[tuple[Unit, str], list[Shape]] = {}
        for unit, spots in self.allowed.items():
            for spot in spots:
                self._on_node.setdefault((unit, spot.node), []).append(spot.shape)

    def fitting(self, unit: Unit, room: Inventory) -> list[Spot]:
        return [s for s in self.allowed[unit] if not constraints.shortage(s.shape.demand, room.free[s.node])]

    def extend(self, units: Sequence[Unit], room: Inventory, placed: Mapping[int, str]) -> list[Spot] | None:
        if not units:
            return []
        unit, *rest = units
        tried = set()
        for spot in sorted(self.fitting(unit, room), key=lambda spot: self._cost(spot, rest, room, placed)):
            # If one node leads nowhere, so does another with the same free amounts and the same candidates.
            candidates = tuple(tuple(self._on_node.get((other, spot.node), ())) for other in rest)
            likeness = (spot.shape, frozenset(room.free[spot.node].items()), candidates)
            if likeness in tried or self.steps >= _MAX_STEPS:
                continue
            tried.add(likeness)
            self.steps += 1
            beside = {**placed, **dict.fromkeys(unit.stage_ids, spot.node)}
            if (others := self.extend(rest, room.taking([spot.hold]), beside)) is not None:
                return [spot, *others]
        return None

    def _cost(
        self, spot: Spot, rest: Sequence[Unit], room: Inventory, placed: Mapping[int, str]
    ) -> tuple[int, int, int, int, str]:
        neighbours = (placed.get(stage_id + step) for stage_id in spot.unit.stage_ids for step in (-1, 1))
        free = room.free[spot.node]
        devices = sum(amount for name, amount in free.items() if name in platforms.DEVICE_RESOURCES)
        short_edges = sum(node == spot.node for node in neighbours)
        return spot.shape.rank, -short_edges, -self._followers(spot, rest, free), devices, spot.node

    def _followers(self, spot: Spot, rest: Sequence[Unit], free: Mapping[str, int]) -> int:
        """How many of the next units could join this one on its node, without giving up a device to do so."""
        taken = spot.shape
        for count, unit in enumerate(rest):
            free = {name: left - taken.demand.get(name, 0) for name, left in free.items()}
            shapes = self._on_node.get((unit, spot.node), ())
            alike = (s for s in shapes if s.platform in (spot.shape.platform, unit.shapes[0].platform))
            if not (shape := next((s for s in alike if not constraints.shortage(s.demand, free)), None)):
                return count
            taken = shape
        return len(rest)
