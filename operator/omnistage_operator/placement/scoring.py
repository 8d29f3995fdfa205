"""Which of two spots is the better, and why. Each strategy is a list of concerns, most weighty first."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from omnistage_operator import devices
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement.candidates import Candidate
from omnistage_operator.placement.search import PlacementSearch


class Neighbour(NamedTuple):
    """A replica of the same pipeline that has its node already."""

    stage_ids: Sequence[int]
    node: str
    linked: bool = True
    """Whether the newcomer will exchange data with it, which pods of different cells never do."""


class Scorer:
    """Compares the spots of one unit, before those in `rest` are placed."""

    def __init__(
        self,
        unit: PlacementUnit,
        rest: Sequence[PlacementUnit],
        placed: Sequence[Neighbour],
        inventory: Inventory,
        search: PlacementSearch,
    ) -> None:
        self._rest, self._room, self._search = rest, inventory, search
        self._peers = Counter(
            each.node for each in placed if each.linked and unit.adjacent & {*each.stage_ids}
        )
        self._twins = Counter(each.node for each in placed if unit.stage_ids[0] in each.stage_ids)
        self._all = Counter(each.node for each in placed)
        upcoming = search.free(rest[0], inventory) if rest else []
        self._peer_places, self._twin_places = self._places(self._peers), self._places(self._twins)
        self._upcoming = {
            candidate.node
            for candidate in upcoming
            if self.accelerator(candidate) == self.accelerator(upcoming[0])
        }
        self._upcoming_places = self._places(Counter(self._upcoming))

    def rank(self, spots: Sequence[Candidate]) -> list[tuple[tuple[float, ...], Candidate]]:
        concerns = self._concerns(spots[0]) if spots else ()
        costs = [(tuple(cost(self, candidate) for cost, _ in concerns), candidate) for candidate in spots]
        return sorted(costs, key=lambda pair: pair[0])

    def why(self, ranked: Sequence[tuple[tuple[float, ...], Candidate]], index: int) -> str:
        """What set the chosen spot above the best on any other node."""
        cost, candidate = ranked[index]
        if index:
            return "a better place would leave no room for another stage"
        rival = next((other for other, each in ranked if each.node != candidate.node), None)
        if rival is None:
            return "no other node has room for it"
        verdicts = zip(self._concerns(candidate), cost, rival, strict=True)
        return next(
            (why for (_, why), ours, theirs in verdicts if ours != theirs), "it is the first of equals"
        )

    def _concerns(self, candidate: Candidate) -> Sequence["_Concern"]:
        return _STRATEGIES[candidate.device_option.option.revision.pipeline.spec.placement.strategy]

    def _places(self, nodes: Counter[str]) -> Counter[tuple[int, str]]:
        """How many of them are in each NVLink domain and each zone."""
        places: Counter[tuple[int, str]] = Counter()
        for name, count in nodes.items():
            node = self._room.nodes.get(name)
            places.update(
                {(level, place): count for level, place in enumerate(node.places if node else ()) if place}
            )
        return places

    def _near(self, candidate: Candidate, places: Counter[tuple[int, str]], level: int) -> int:
        return places[level, self._room.nodes[candidate.node].places[level] or ""]

    def accelerator(self, candidate: Candidate) -> int:
        return candidate.device_option.option.rank

    def product(self, candidate: Candidate) -> int:
        option, offer = candidate.device_option
        named = option.entry.products
        return next((i for i, name in enumerate(named) if offer and devices.is_product(offer, name)), 0)

    def fp8(self, candidate: Candidate) -> int:
        option, offer = candidate.device_option
        return {True: 0, None: 1, False: 2}[offer.fp8] if offer and option.group.fp8 else 0

    def shared_with_dra(self, candidate: Candidate) -> bool:
        offer = candidate.device_option.offer
        return bool(offer and (candidate.node, offer.resource) in self._room.shared_with_dra)

    def lacks_bfloat16(self, candidate: Candidate) -> bool:
        return bool(candidate.device_option.offer and candidate.device_option.offer.bfloat16 is False)

    def age(self, candidate: Candidate) -> float:
        offer = candidate.device_option.offer
        major, minor = offer.compute if offer and offer.compute else (0, 0)
        return -(major + minor / 100)

    def sharing(self, candidate: Candidate) -> bool:
        return bool(candidate.device_option.offer and candidate.device_option.offer.shared)

    def peers(self, candidate: Candidate) -> int:
        return -min(self._peers[candidate.node], 2)

    def followers(self, candidate: Candidate) -> int:
        """How many of the next units could join it, without giving up a better device to do so."""
        free, last = self._room.free[candidate.node], candidate
        for count, unit in enumerate(self._rest):
            free = {name: left - last.need.amounts.get(name, 0) for name, left in free.items()}
            liked = {candidate.device_option.option.entry.platform, unit.options[0].entry.platform}
            here = (
                s
                for s in self._search.on_node(unit, candidate.node)
                if s.device_option.option.entry.platform in liked
            )
            follower = next(
                (each for each in here if not amounts.first_shortage(each.need.amounts, free)), None
            )
            if follower is None:
                return -count
            last = follower
        return -len(self._rest)

    def domain(self, candidate: Candidate) -> int:
        return self._company(candidate, 0)

    def zone(self, candidate: Candidate) -> int:
        return self._company(candidate, 1)

    def _company(self, candidate: Candidate, level: int) -> int:
        if self._near(candidate, self._peer_places, level):
            return -2
        alone = self._near(candidate, self._upcoming_places, level) <= (candidate.node in self._upcoming)
        return 0 if alone or self.followers(candidate) else -1

    def free_devices(self, candidate: Candidate) -> int:
        free = self._room.free[candidate.node]
        return sum(free[offer.pool] for offer in self._room.nodes[candidate.node].devices.counts)

    def memory(self, candidate: Candidate) -> float:
        """The size that it is sold as, so that a few megabytes do not make an older card the smaller."""
        offer = candidate.device_option.offer
        if offer is None:
            return 0
        return devices.rated_gigabytes(offer) if offer.memory else float("inf")

    def is_unknown(self, candidate: Candidate) -> bool:
        option, offer = candidate.device_option
        return bool(offer and option.group.min_memory and offer.memory is None)

    def twins(self, candidate: Candidate) -> int:
        return self._twins[candidate.node]

    def twins_in_zone(self, candidate: Candidate) -> int:
        return self._near(candidate, self._twin_places, 1)

    def own_pods(self, candidate: Candidate) -> int:
        return self._all[candidate.node]

    def fullness(self, candidate: Candidate) -> int:
        return (
            -self.free_devices(candidate) if candidate.device_option.offer else self.free_devices(candidate)
        )


_Concern = tuple[Callable[[Scorer, Candidate], float], str]

_DEVICE: list[_Concern] = [
    (Scorer.accelerator, "it has the earliest accelerator with room"),
    (Scorer.product, "it has the earliest product with room"),
    (Scorer.shared_with_dra, "other nodes' device plugins may hand out a card that a DRA claim has"),
    (Scorer.lacks_bfloat16, "other nodes' devices lack bfloat16"),
    (Scorer.is_unknown, "its devices are known to be large enough"),
    (Scorer.fp8, "it has FP8"),
    (Scorer.sharing, "its devices are not shared"),
]
_STRATEGIES: dict[str, list[_Concern]] = {
    "Pack": [
        *_DEVICE,
        (Scorer.peers, "a neighbouring stage is there"),
        (Scorer.followers, "the next stage fits there too"),
        (Scorer.domain, "it keeps neighbouring stages in one NVLink domain"),
        (Scorer.zone, "it keeps neighbouring stages in one zone"),
        (Scorer.free_devices, "it has the fewest free devices, so larger nodes stay whole"),
        (Scorer.memory, "it has the smallest devices that will do"),
        (Scorer.age, "it has the newest devices of that size"),
    ],
    "Spread": [
        *_DEVICE,
        (Scorer.twins_in_zone, "its zone has the fewest replicas of this stage"),
        (Scorer.twins, "it has the fewest replicas of this stage"),
        (Scorer.own_pods, "it has the fewest of this pipeline's pods"),
        (Scorer.fullness, "it is the least busy"),
        (Scorer.age, "it has the newest devices"),
    ],
}
