"""Scoring: ranks the free candidates of one unit, and says why the chosen one is the best.

A strategy is a list of criteria, the most important first. Each criterion gives a candidate a cost. A lower
cost is better, and False is lower than True. Unlike in kube-scheduler, the costs are not summed: a later
criterion only breaks ties. To add a criterion, write a method of `Scorer` and list it in `_STRATEGIES`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from omnistage_operator import devices
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.nodes import Node
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement.candidates import Candidate
from omnistage_operator.placement.search import PlacementSearch

_FP8_COST = {True: 0, None: 1, False: 2}


class Neighbour(NamedTuple):
    """A pod of the same pipeline that already has its node."""

    stage_ids: Sequence[int]
    node: str
    linked: bool = True
    """Whether the new pod may exchange data with it. The pods of different cells never do."""


class ScoredCandidate(NamedTuple):
    """A candidate, with its cost under each criterion of the strategy."""

    costs: tuple[float, ...]
    candidate: Candidate


class _Criterion(NamedTuple):
    cost: Callable[["Scorer", Candidate], float]
    why: str
    """The explanation for a candidate that wins by this criterion."""


class _TopologyCounts:
    """Counts of things, such as pods, by node, by NVLink domain and by zone."""

    def __init__(self, node_names: Iterable[str], inventory: Inventory) -> None:
        self.by_node = Counter(node_names)
        self.by_domain: Counter[str | None] = Counter()
        self.by_zone: Counter[str | None] = Counter()
        for name, count in self.by_node.items():
            node = inventory.nodes.get(name)
            if node and node.devices.domain:
                self.by_domain[node.devices.domain] += count
            if node and node.zone:
                self.by_zone[node.zone] += count


class Scorer:
    """Ranks the candidates of one unit. The units in `rest` will be placed after it."""

    def __init__(
        self,
        unit: PlacementUnit,
        rest: Sequence[PlacementUnit],
        neighbours: Sequence[Neighbour],
        inventory: Inventory,
        search: PlacementSearch,
    ) -> None:
        self._rest = rest
        self._inventory = inventory
        self._search = search
        adjacent = [pod.node for pod in neighbours if pod.linked and unit.adjacent & {*pod.stage_ids}]
        same_stage = [pod.node for pod in neighbours if unit.stage_ids[0] in pod.stage_ids]
        self._adjacent_pods = _TopologyCounts(adjacent, inventory)
        self._same_stage_pods = _TopologyCounts(same_stage, inventory)
        self._pipeline_pods = Counter(pod.node for pod in neighbours)
        self._nodes_for_next_unit = _TopologyCounts(self._best_nodes_for_next_unit(), inventory)

    def rank(self, candidates: Sequence[Candidate]) -> list[ScoredCandidate]:
        """Return the candidates with their costs, the best first. Equal ones keep their order."""
        if not candidates:
            return []
        cost_functions = [criterion.cost for criterion in _criteria(candidates[0])]
        scored = []
        for candidate in candidates:
            costs = tuple([cost(self, candidate) for cost in cost_functions])
            scored.append(ScoredCandidate(costs, candidate))
        return sorted(scored, key=lambda item: item.costs)

    def explain(self, ranked: Sequence[ScoredCandidate], index: int) -> str:
        """Return why the candidate at `index` was chosen over the best candidate on any other node."""
        if index > 0:
            return "a better node would leave no capacity for another stage"
        chosen = ranked[0]
        runner_up = next((other for other in ranked if other.candidate.node != chosen.candidate.node), None)
        if runner_up is None:
            return "no other node has capacity for it"
        criteria = _criteria(chosen.candidate)
        for criterion, cost, other_cost in zip(criteria, chosen.costs, runner_up.costs, strict=True):
            if cost != other_cost:
                return criterion.why
        return "it is the first of several equally good nodes"

    # Criteria about the devices.

    def accelerator_order(self, candidate: Candidate) -> int:
        """Prefer the accelerator entry that the manifest lists first."""
        return candidate.option.rank

    def product_order(self, candidate: Candidate) -> int:
        """Prefer the product that the accelerator entry lists first."""
        option, offer = candidate.device_option
        for index, name in enumerate(option.entry.products):
            if offer and devices.is_product(offer, name):
                return index
        return 0

    def is_shared_with_dra(self, candidate: Candidate) -> bool:
        """Avoid a device plugin that may hand out a card which a DRA claim has."""
        offer = candidate.offer
        return offer is not None and (candidate.node, offer.resource) in self._inventory.shared_with_dra

    def lacks_bfloat16(self, candidate: Candidate) -> bool:
        """Avoid devices that are known to lack bfloat16."""
        offer = candidate.offer
        return offer is not None and offer.bfloat16 is False

    def has_unknown_memory(self, candidate: Candidate) -> bool:
        """Avoid devices of unknown size, if the size of the weights is known."""
        option, offer = candidate.device_option
        return bool(offer and option.group.min_memory and offer.memory is None)

    def fp8_support(self, candidate: Candidate) -> int:
        """For FP8 weights, prefer devices that have FP8, and then those that might."""
        option, offer = candidate.device_option
        return _FP8_COST[offer.fp8] if offer and option.group.fp8 else 0

    def is_shared_card(self, candidate: Candidate) -> bool:
        """Avoid time-slices and other shares of a card."""
        offer = candidate.offer
        return offer is not None and offer.shared

    def smallest_devices(self, candidate: Candidate) -> float:
        """Prefer the smallest rated size.

        The reported size is not used, because an older card may report a few megabytes less than a newer card
        of the same rated size.
        """
        offer = candidate.offer
        if offer is None:
            return 0
        return devices.rated_gigabytes(offer) if offer.memory else math.inf

    def newest_devices(self, candidate: Candidate) -> float:
        """Prefer the highest compute capability."""
        offer = candidate.offer
        if offer is None or not offer.compute:
            return 0
        major, minor = offer.compute
        return -(major + minor / 100)

    # Criteria that pack a pipeline's pods together.

    def adjacent_stages_on_node(self, candidate: Candidate) -> int:
        """Prefer a node with pods that the unit exchanges data with. More than two count as two."""
        return -min(self._adjacent_pods.by_node[candidate.node], 2)

    def next_units_on_node(self, candidate: Candidate) -> int:
        """Prefer a node that more of the next units could join, without giving up a better platform."""
        free = self._inventory.free[candidate.node]
        previous = candidate
        for count, unit in enumerate(self._rest):
            free = {name: left - previous.need.amounts.get(name, 0) for name, left in free.items()}
            platforms = {candidate.option.entry.platform, unit.options[0].entry.platform}
            for following in self._search.candidates_on(unit, candidate.node):
                is_acceptable = following.option.entry.platform in platforms
                if is_acceptable and not amounts.first_shortage(following.need.amounts, free):
                    previous = following
                    break
            else:
                return -count
        return -len(self._rest)

    def adjacent_stages_in_domain(self, candidate: Candidate) -> int:
        """Prefer an NVLink domain that has an adjacent stage, and then one that can take the next unit."""
        domain = self._node(candidate).devices.domain
        adjacent_pods = self._adjacent_pods.by_domain[domain]
        return self._locality_cost(candidate, adjacent_pods, self._nodes_for_next_unit.by_domain[domain])

    def adjacent_stages_in_zone(self, candidate: Candidate) -> int:
        """Prefer a zone that has an adjacent stage, and then one that can take the next unit."""
        zone = self._node(candidate).zone
        adjacent_pods = self._adjacent_pods.by_zone[zone]
        return self._locality_cost(candidate, adjacent_pods, self._nodes_for_next_unit.by_zone[zone])

    def fewest_free_devices(self, candidate: Candidate) -> int:
        """Prefer the node with the fewest free devices of any kind, which is bin packing."""
        free = self._inventory.free[candidate.node]
        return sum(free[offer.pool] for offer in self._node(candidate).devices.counts)

    # Criteria that spread a pipeline's pods out.

    def fewest_replicas_in_zone(self, candidate: Candidate) -> int:
        return self._same_stage_pods.by_zone[self._node(candidate).zone]

    def fewest_replicas_on_node(self, candidate: Candidate) -> int:
        return self._same_stage_pods.by_node[candidate.node]

    def fewest_pipeline_pods(self, candidate: Candidate) -> int:
        return self._pipeline_pods[candidate.node]

    def least_allocated(self, candidate: Candidate) -> int:
        """Prefer the node with the most free devices.

        A pod that needs no device prefers the node with the fewest.
        """
        free_devices = self.fewest_free_devices(candidate)
        return -free_devices if candidate.offer else free_devices

    def _node(self, candidate: Candidate) -> Node:
        return self._inventory.nodes[candidate.node]

    def _best_nodes_for_next_unit(self) -> set[str]:
        """Return the nodes on which the next unit could get the first of its accelerators that is free."""
        if not self._rest:
            return set()
        free = self._search.free_candidates(self._rest[0], self._inventory)
        return {candidate.node for candidate in free if candidate.option.rank == free[0].option.rank}

    def _locality_cost(self, candidate: Candidate, adjacent_pods: int, nodes_for_next_unit: int) -> int:
        """Return the cost of the candidate's domain or zone. The two counts are for that domain or zone."""
        if adjacent_pods:
            return -2
        other_nodes = nodes_for_next_unit - self._nodes_for_next_unit.by_node[candidate.node]
        # The domain and the zone do not matter if the next unit fits on the same node.
        if other_nodes > 0 and not self.next_units_on_node(candidate):
            return -1
        return 0


_DEVICE_CRITERIA = [
    _Criterion(Scorer.accelerator_order, "it has the first listed accelerator with free capacity"),
    _Criterion(Scorer.product_order, "it has the first listed product with free capacity"),
    _Criterion(
        Scorer.is_shared_with_dra, "other nodes' device plugins may hand out a card that a DRA claim has"
    ),
    _Criterion(Scorer.lacks_bfloat16, "other nodes' devices lack bfloat16"),
    _Criterion(Scorer.has_unknown_memory, "its devices are known to be large enough"),
    _Criterion(Scorer.fp8_support, "it has FP8"),
    _Criterion(Scorer.is_shared_card, "its devices are not shared"),
]
_STRATEGIES: dict[str, list[_Criterion]] = {
    "Pack": [
        *_DEVICE_CRITERIA,
        _Criterion(Scorer.adjacent_stages_on_node, "a neighbouring stage is there"),
        _Criterion(Scorer.next_units_on_node, "the next stage fits there too"),
        _Criterion(Scorer.adjacent_stages_in_domain, "it keeps neighbouring stages in one NVLink domain"),
        _Criterion(Scorer.adjacent_stages_in_zone, "it keeps neighbouring stages in one zone"),
        _Criterion(
            Scorer.fewest_free_devices, "it has the fewest free devices, which keeps larger nodes free"
        ),
        _Criterion(Scorer.smallest_devices, "it has the smallest devices that are large enough"),
        _Criterion(Scorer.newest_devices, "it has the newest devices of that size"),
    ],
    "Spread": [
        *_DEVICE_CRITERIA,
        _Criterion(Scorer.fewest_replicas_in_zone, "its zone has the fewest replicas of this stage"),
        _Criterion(Scorer.fewest_replicas_on_node, "it has the fewest replicas of this stage"),
        _Criterion(Scorer.fewest_pipeline_pods, "it has the fewest of this pipeline's pods"),
        _Criterion(Scorer.least_allocated, "it is the least busy"),
        _Criterion(Scorer.newest_devices, "it has the newest devices"),
    ],
}


def _criteria(candidate: Candidate) -> Sequence[_Criterion]:
    return _STRATEGIES[candidate.option.revision.pipeline.spec.placement.strategy]
