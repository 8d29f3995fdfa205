"""Scoring: ranks the free candidates of one unit, and says why the chosen one is the best.

A strategy is a list of criteria, the most important first. Each criterion gives a candidate a cost. A lower
cost is better, and False is lower than True. Unlike in kube-scheduler, the costs are not summed: a later
criterion only breaks ties. To add a criterion, write a method of `Scorer` and list it in `_STRATEGIES`.

A criterion scores a whole group of candidates, and so splits it by cost. The ranking is lazy: the next
criterion is applied only to the cheapest part, until a caller asks for more candidates than that has.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_operator import devices
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.node_sets import NodeSet
from omnistage_operator.capacity.nodes import ZONE
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement import candidates
from omnistage_operator.placement.candidates import Candidate, CandidateGroup
from omnistage_operator.placement.search import PlacementSearch

_NodeCosts: TypeAlias = Iterable[tuple[float, NodeSet]]
"""Costs that differ by node. A node has the cost of the first set that it is in, or else 0."""
_Areas: TypeAlias = Mapping[str | None, NodeSet]
"""The nodes of each zone, or of each NVLink domain. The key None has the nodes that are in none."""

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
    cost: Callable[["Scorer", CandidateGroup], float | _NodeCosts]
    why: str
    """The explanation for a candidate that wins by this criterion."""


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
        self._criteria = _STRATEGIES[unit.options[0].revision.pipeline.spec.placement.strategy]
        self._rest = rest
        self._inventory = inventory
        self._search = search
        self._numbering = inventory.index.numbering
        self._adjacent_pods = Counter(
            pod.node for pod in neighbours if pod.linked and unit.adjacent & {*pod.stage_ids}
        )
        self._same_stage_pods = Counter(pod.node for pod in neighbours if unit.stage_ids[0] in pod.stage_ids)
        self._pipeline_pods = Counter(pod.node for pod in neighbours)

    def rank(
        self, groups: Sequence[CandidateGroup], costs: tuple[float, ...] = ()
    ) -> Iterator[ScoredCandidate]:
        """Yield the candidates with their costs, the best first. Equal ones are in the order of `in_order`.

        `costs` are what all the groups cost under the first criteria.
        """
        if len(costs) == len(self._criteria):
            for candidate in candidates.in_order(groups):
                yield ScoredCandidate(costs, candidate)
            return
        criterion = self._criteria[len(costs)]
        parts_by_cost: dict[float, list[CandidateGroup]] = defaultdict(list)
        for group in groups:
            for cost, part in _split_by_cost(group, criterion.cost(self, group)):
                parts_by_cost[cost].append(part)
        for cost in sorted(parts_by_cost):
            yield from self.rank(parts_by_cost[cost], (*costs, cost))

    def explain(self, best: ScoredCandidate, others: Iterable[ScoredCandidate]) -> str:
        """Return why the best candidate beats the first of the `others` that is on another node."""
        runner_up = next((other for other in others if other.candidate.node != best.candidate.node), None)
        if runner_up is None:
            return "no other node has capacity for it"
        for criterion, cost, other_cost in zip(self._criteria, best.costs, runner_up.costs, strict=True):
            if cost != other_cost:
                return criterion.why
        return "it is the first of several equally good nodes"

    # Criteria about the devices.

    def accelerator_order(self, group: CandidateGroup) -> int:
        """Prefer the accelerator entry that the manifest lists first."""
        return group.option.rank

    def product_order(self, group: CandidateGroup) -> int:
        """Prefer the product that the accelerator entry lists first."""
        option, offer = group.device_option
        for index, name in enumerate(option.entry.products):
            if offer and devices.is_product(offer, name):
                return index
        return 0

    def is_shared_with_dra(self, group: CandidateGroup) -> _NodeCosts:
        """Avoid a device plugin that may hand out a card which a DRA claim has."""
        wanted = group.offer and group.offer.resource
        names = (name for name, resource in self._inventory.shared_with_dra if resource == wanted)
        return [(True, self._numbering.set_of(names))]

    def lacks_bfloat16(self, group: CandidateGroup) -> bool:
        """Avoid devices that are known to lack bfloat16."""
        offer = group.offer
        return offer is not None and offer.bfloat16 is False

    def has_unknown_memory(self, group: CandidateGroup) -> bool:
        """Avoid devices of unknown size, if the size of the weights is known."""
        option, offer = group.device_option
        return bool(offer and option.group.min_memory and offer.memory is None)

    def fp8_support(self, group: CandidateGroup) -> int:
        """For FP8 weights, prefer devices that have FP8, and then those that might."""
        option, offer = group.device_option
        return _FP8_COST[offer.fp8] if offer and option.group.fp8 else 0

    def is_shared_card(self, group: CandidateGroup) -> bool:
        """Avoid time-slices and other shares of a card."""
        offer = group.offer
        return offer is not None and offer.shared

    def smallest_devices(self, group: CandidateGroup) -> float:
        """Prefer the smallest rated size.

        The reported size is not used, because an older card may report a few megabytes less than a newer card
        of the same rated size.
        """
        offer = group.offer
        if offer is None:
            return 0
        return devices.rated_gigabytes(offer) if offer.memory else math.inf

    def newest_devices(self, group: CandidateGroup) -> float:
        """Prefer the highest compute capability."""
        offer = group.offer
        if offer is None or not offer.compute:
            return 0
        major, minor = offer.compute
        return -(major + minor / 100)

    # Criteria that pack a pipeline's pods together.

    def adjacent_stages_on_node(self, _: CandidateGroup) -> _NodeCosts:
        """Prefer a node with pods that the unit exchanges data with. More than two count as two."""
        return [(-min(count, 2), nodes) for count, nodes in self._nodes_by_count(self._adjacent_pods)]

    def next_units_on_node(self, group: CandidateGroup) -> _NodeCosts:
        """Prefer a node that more of the next units could join, without giving up a better platform."""

        def join(count: int, nodes: NodeSet, taken: Counter[str]) -> _NodeCosts:
            """Yield the costs of nodes that `count` units have joined, and on which `taken` is reserved."""
            for following in self._acceptable_groups(count, group):
                if nodes & following.nodes:
                    need = following.need.amounts
                    total = {resource: taken[resource] + amount for resource, amount in need.items()}
                    joined = nodes & following.nodes & self._inventory.free.having(total)
                    if joined:
                        yield from join(count + 1, joined, taken + Counter(need))
                        nodes -= joined
            yield -count, nodes

        return join(0, group.nodes, Counter(group.need.amounts))

    def adjacent_stages_in_domain(self, group: CandidateGroup) -> _NodeCosts:
        """Prefer an NVLink domain that has an adjacent stage, and then one that can take the next unit."""
        domains = {self._inventory.nodes[name].devices.domain for name in self._adjacent_nodes}
        return self._locality_costs(group, self._inventory.index.by_domain, domains)

    def adjacent_stages_in_zone(self, group: CandidateGroup) -> _NodeCosts:
        """Prefer a zone that has an adjacent stage, and then one that can take the next unit."""
        zones = {self._inventory.nodes[name].zone for name in self._adjacent_nodes}
        return self._locality_costs(group, self._inventory.index.by_label(ZONE), zones)

    def fewest_free_devices(self, group: CandidateGroup) -> _NodeCosts:
        """Prefer the node with the fewest free devices of any kind, which is bin packing."""
        free = self._inventory.free
        pools = [offer.pool for offer in self._inventory.nodes[group.nodes.first].devices.counts]
        for nodes in free.split_by_amount(group.nodes, pools):
            yield sum(free[nodes.first][pool] for pool in pools), nodes

    # Criteria that spread a pipeline's pods out.

    def fewest_replicas_in_zone(self, _: CandidateGroup) -> _NodeCosts:
        nodes = self._inventory.nodes
        zones = Counter(nodes[name].zone for name in self._same_stage_pods.elements() if name in nodes)
        by_zone = self._inventory.index.by_label(ZONE)
        return [(count, by_zone[zone]) for zone, count in zones.items() if zone]

    def fewest_replicas_on_node(self, _: CandidateGroup) -> _NodeCosts:
        return self._nodes_by_count(self._same_stage_pods)

    def fewest_pipeline_pods(self, _: CandidateGroup) -> _NodeCosts:
        return self._nodes_by_count(self._pipeline_pods)

    def least_allocated(self, group: CandidateGroup) -> _NodeCosts:
        """Prefer the node with the most free devices.

        A pod that needs no device prefers the node with the fewest.
        """
        sign = -1 if group.offer else 1
        return [(sign * free_devices, nodes) for free_devices, nodes in self.fewest_free_devices(group)]

    def _nodes_by_count(self, pods_by_node: Counter[str]) -> _NodeCosts:
        for count in set(pods_by_node.values()):
            yield count, self._numbering.set_of(name for name in pods_by_node if pods_by_node[name] == count)

    def _acceptable_groups(self, position: int, beside: CandidateGroup) -> list[CandidateGroup]:
        """Return the groups of a unit of the rest that have its first platform, or that of `beside`."""
        if position == len(self._rest):
            return []
        unit = self._rest[position]
        platforms = {beside.option.entry.platform, unit.options[0].entry.platform}
        return [group for group in self._search.groups(unit) if group.option.entry.platform in platforms]

    @functools.cached_property
    def _adjacent_nodes(self) -> list[str]:
        return [name for name in self._adjacent_pods if name in self._inventory.nodes]

    @functools.cached_property
    def _best_nodes_for_next_unit(self) -> NodeSet:
        """The nodes on which the next unit could get the first of its accelerators that is free."""
        free = self._search.free_groups(self._rest[0], self._inventory)
        return self._numbering.union(
            group.nodes for group in free if group.option.rank == free[0].option.rank
        )

    def _locality_costs(self, group: CandidateGroup, areas: _Areas, adjacent: set[str | None]) -> _NodeCosts:
        """Yield the costs of the domains or the zones. Those in `adjacent` have an adjacent stage."""
        yield -2, self._numbering.union(areas[name] for name in adjacent if name)
        if not self._rest or not any(areas):
            return
        # The domain and the zone do not matter if the next unit fits on the same node.
        alone = self._numbering.union(nodes for cost, nodes in self.next_units_on_node(group) if cost == 0)
        if not alone:
            return
        near_next_unit = []
        for name, nodes in areas.items():
            if name and (for_next_unit := nodes & self._best_nodes_for_next_unit):
                near_next_unit.append(nodes if len(for_next_unit) > 1 else nodes - for_next_unit)
        yield -1, alone & self._numbering.union(near_next_unit)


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


def _split_by_cost(
    group: CandidateGroup, costs: float | _NodeCosts
) -> Iterator[tuple[float, CandidateGroup]]:
    if isinstance(costs, int | float):
        yield costs, group
        return
    remaining = group.nodes
    for cost, nodes in costs:
        if part := remaining & nodes:
            yield cost, group.on(part)
            remaining -= part
    if remaining:
        yield 0, group.on(remaining)
