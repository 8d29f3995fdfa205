"""Which of two spots is the better, and why. Each strategy is a list of concerns, most weighty first."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from omnistage_operator import devices
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.placing.fit import Spot
from omnistage_operator.placing.search import Search
from omnistage_operator.wanted.units import Unit


class Neighbour(NamedTuple):
    """A replica of the same pipeline that has its node already."""

    stage_ids: Sequence[int]
    node: str
    linked: bool = True
    """Whether the newcomer will exchange data with it, which pods of different cells never do."""


class Judge:
    """Compares the spots of one unit, before those in `rest` are placed."""

    def __init__(
        self, unit: Unit, rest: Sequence[Unit], placed: Sequence[Neighbour], room: Inventory, search: Search
    ) -> None:
        self._rest, self._room, self._search = rest, room, search
        self._peers = Counter(
            each.node for each in placed if each.linked and unit.adjacent & {*each.stage_ids}
        )
        self._twins = Counter(each.node for each in placed if unit.stage_ids[0] in each.stage_ids)
        self._all = Counter(each.node for each in placed)
        upcoming = search.free(rest[0], room) if rest else []
        self._peer_places, self._twin_places = self._places(self._peers), self._places(self._twins)
        self._upcoming = {
            spot.node for spot in upcoming if self.accelerator(spot) == self.accelerator(upcoming[0])
        }
        self._upcoming_places = self._places(Counter(self._upcoming))

    def rank(self, spots: Sequence[Spot]) -> list[tuple[tuple[float, ...], Spot]]:
        concerns = self._concerns(spots[0]) if spots else ()
        costs = [(tuple(cost(self, spot) for cost, _ in concerns), spot) for spot in spots]
        return sorted(costs, key=lambda pair: pair[0])

    def why(self, ranked: Sequence[tuple[tuple[float, ...], Spot]], index: int) -> str:
        """What set the chosen spot above the best on any other node."""
        cost, spot = ranked[index]
        if index:
            return "a better place would leave no room for another stage"
        rival = next((other for other, each in ranked if each.node != spot.node), None)
        if rival is None:
            return "no other node has room for it"
        verdicts = zip(self._concerns(spot), cost, rival, strict=True)
        return next(
            (why for (_, why), ours, theirs in verdicts if ours != theirs), "it is the first of equals"
        )

    def _concerns(self, spot: Spot) -> Sequence["_Concern"]:
        return _STRATEGIES[spot.way.option.revision.pipeline.spec.placement.strategy]

    def _places(self, nodes: Counter[str]) -> Counter[tuple[int, str]]:
        """How many of them are in each NVLink domain and each zone."""
        places: Counter[tuple[int, str]] = Counter()
        for name, count in nodes.items():
            node = self._room.nodes.get(name)
            places.update(
                {(level, place): count for level, place in enumerate(node.places if node else ()) if place}
            )
        return places

    def _near(self, spot: Spot, places: Counter[tuple[int, str]], level: int) -> int:
        return places[level, self._room.nodes[spot.node].places[level] or ""]

    def accelerator(self, spot: Spot) -> int:
        return spot.way.option.rank

    def product(self, spot: Spot) -> int:
        option, offer = spot.way
        named = option.entry.products
        return next((i for i, name in enumerate(named) if offer and devices.is_product(offer, name)), 0)

    def fp8(self, spot: Spot) -> int:
        option, offer = spot.way
        return {True: 0, None: 1, False: 2}[offer.fp8] if offer and option.group.fp8 else 0

    def also_claimed(self, spot: Spot) -> bool:
        offer = spot.way.offer
        return bool(offer and (spot.node, offer.resource) in self._room.also_claimed)

    def lacks_bfloat16(self, spot: Spot) -> bool:
        return bool(spot.way.offer and spot.way.offer.bfloat16 is False)

    def age(self, spot: Spot) -> float:
        offer = spot.way.offer
        major, minor = offer.compute if offer and offer.compute else (0, 0)
        return -(major + minor / 100)

    def sharing(self, spot: Spot) -> bool:
        return bool(spot.way.offer and spot.way.offer.shared)

    def peers(self, spot: Spot) -> int:
        return -min(self._peers[spot.node], 2)

    def followers(self, spot: Spot) -> int:
        """How many of the next units could join it, without giving up a better device to do so."""
        free, last = self._room.free[spot.node], spot
        for count, unit in enumerate(self._rest):
            free = {name: left - last.need.amounts.get(name, 0) for name, left in free.items()}
            liked = {spot.way.option.entry.platform, unit.options[0].entry.platform}
            here = (s for s in self._search.on_node(unit, spot.node) if s.way.option.entry.platform in liked)
            follower = next((each for each in here if not amounts.shortage(each.need.amounts, free)), None)
            if follower is None:
                return -count
            last = follower
        return -len(self._rest)

    def domain(self, spot: Spot) -> int:
        return self._company(spot, 0)

    def zone(self, spot: Spot) -> int:
        return self._company(spot, 1)

    def _company(self, spot: Spot, level: int) -> int:
        if self._near(spot, self._peer_places, level):
            return -2
        alone = self._near(spot, self._upcoming_places, level) <= (spot.node in self._upcoming)
        return 0 if alone or self.followers(spot) else -1

    def free_devices(self, spot: Spot) -> int:
        free = self._room.free[spot.node]
        return sum(free[offer.pool] for offer in self._room.nodes[spot.node].stock.counts)

    def memory(self, spot: Spot) -> float:
        """The size that it is sold as, so that a few megabytes do not make an older card the smaller."""
        offer = spot.way.offer
        if offer is None:
            return 0
        return devices.rated(offer) if offer.memory else float("inf")

    def is_unknown(self, spot: Spot) -> bool:
        option, offer = spot.way
        return bool(offer and option.group.min_memory and offer.memory is None)

    def twins(self, spot: Spot) -> int:
        return self._twins[spot.node]

    def twins_in_zone(self, spot: Spot) -> int:
        return self._near(spot, self._twin_places, 1)

    def own_pods(self, spot: Spot) -> int:
        return self._all[spot.node]

    def fullness(self, spot: Spot) -> int:
        return -self.free_devices(spot) if spot.way.offer else self.free_devices(spot)


_Concern = tuple[Callable[[Judge, Spot], float], str]

_DEVICE: list[_Concern] = [
    (Judge.accelerator, "it has the earliest accelerator with room"),
    (Judge.product, "it has the earliest product with room"),
    (Judge.also_claimed, "other nodes' device plugins may hand out a card that a DRA claim has"),
    (Judge.lacks_bfloat16, "other nodes' devices lack bfloat16"),
    (Judge.is_unknown, "its devices are known to be large enough"),
    (Judge.fp8, "it has FP8"),
    (Judge.sharing, "its devices are not shared"),
]
_STRATEGIES: dict[str, list[_Concern]] = {
    "Pack": [
        *_DEVICE,
        (Judge.peers, "a neighbouring stage is there"),
        (Judge.followers, "the next stage fits there too"),
        (Judge.domain, "it keeps neighbouring stages in one NVLink domain"),
        (Judge.zone, "it keeps neighbouring stages in one zone"),
        (Judge.free_devices, "it has the fewest free devices, so larger nodes stay whole"),
        (Judge.memory, "it has the smallest devices that will do"),
        (Judge.age, "it has the newest devices of that size"),
    ],
    "Spread": [
        *_DEVICE,
        (Judge.twins_in_zone, "its zone has the fewest replicas of this stage"),
        (Judge.twins, "it has the fewest replicas of this stage"),
        (Judge.own_pods, "it has the fewest of this pipeline's pods"),
        (Judge.fullness, "it is the least busy"),
        (Judge.age, "it has the newest devices"),
    ],
}
