"""Placement on sets of nodes gives the same results as a scan that looks at one node at a time."""

import random
from collections import Counter

import pytest

from omnistage_api import loader
from omnistage_operator.capacity import amounts
from omnistage_operator.desired import states
from omnistage_operator.dry_run import preview
from omnistage_operator.observed import ObservedState
from omnistage_operator.placement import candidates, filters
from omnistage_operator.placement.scoring import Neighbour, Scorer
from omnistage_operator.placement.search import PlacementSearch
from tests.support.operator.simulated_cluster import SETTINGS, inventory_of
from tests.support.placement import random_clusters
from tests.support.placement.packing_problems import chain

SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 30))]


def scan_feasible(unit, inventory, rejections):
    for option in unit.options:
        for name in inventory.nodes:
            for candidate in candidates.all_candidates(unit, option, inventory.restricted_to([name])):
                if not (
                    candidate.option.rejection
                    or filters.device_mismatch(candidate.device_option)
                    or filters.node_mismatch(candidate, inventory, rejections)
                ):
                    yield candidate


class ScanningScorer:
    """The criteria of `Scorer` that depend on the node, each for one candidate."""

    def __init__(self, unit, rest, neighbours, inventory, free):
        """`free` has the free candidates of each unit."""
        self.rest = rest
        self.inventory = inventory
        self.free = free
        self.adjacent = [pod.node for pod in neighbours if unit.adjacent & {*pod.stage_ids}]
        self.same_stage = [pod.node for pod in neighbours if unit.stage_ids[0] in pod.stage_ids]
        self.pipeline = [pod.node for pod in neighbours]
        following = free[rest[0]] if rest else []
        self.for_next = {found.node for found in following if found.option.rank == following[0].option.rank}

    def costs(self, candidate, strategy):
        """Return the costs from the first criterion after those about the devices."""
        name = candidate.node
        node = self.inventory.nodes[name]
        free_devices = sum(self.inventory.free[name][offer.pool] for offer in node.devices.counts)
        if strategy == "Spread":
            return (
                self.count_in_area(self.same_stage, name, lambda node: node.zone),
                self.same_stage.count(name),
                self.pipeline.count(name),
                -free_devices if candidate.offer else free_devices,
            )
        return (
            -min(self.adjacent.count(name), 2),
            -self.joining_units(candidate),
            self.locality(candidate, lambda node: node.devices.domain),
            self.locality(candidate, lambda node: node.zone),
            free_devices,
        )

    def joining_units(self, candidate):
        free = Counter(self.inventory.free[candidate.node])
        joined = candidate
        for count, unit in enumerate(self.rest):
            free.subtract(joined.need.amounts)
            platforms = candidate.option.entry.platform, unit.options[0].entry.platform
            fitting = (
                found
                for found in self.free[unit]
                if found.node == candidate.node
                and found.option.entry.platform in platforms
                and not amounts.first_shortage(found.need.amounts, free)
            )
            joined = next(fitting, None)
            if joined is None:
                return count
        return len(self.rest)

    def locality(self, candidate, area_of):
        if self.count_in_area(self.adjacent, candidate.node, area_of):
            return -2
        others = self.count_in_area(self.for_next - {candidate.node}, candidate.node, area_of)
        return -1 if others and not self.joining_units(candidate) else 0

    def count_in_area(self, names, name, area_of):
        area = area_of(self.inventory.nodes[name])
        return sum(area_of(self.inventory.nodes[other]) == area for other in names) if area else 0


@pytest.mark.parametrize("seed", SEEDS)
def test_filters_and_scores_agree_with_a_scan(seed):
    rng = random.Random(seed)
    inventory = inventory_of(*random_clusters.cluster(rng, 70))
    names = list(inventory.nodes)
    compared = 0
    for _ in range(6):
        pipeline = loader.parse(random_clusters.manifest(rng))
        desired, *_ = states.for_pipeline(pipeline, SETTINGS, ObservedState())
        units = [unit for role in desired.roles for unit in role.units]
        rejections = {(rng.choice(units).name, name): "No." for name in rng.sample(names, 5)}
        neighbours = [Neighbour(rng.choice(units).stage_ids, name) for name in rng.choices(names[:6], k=4)]
        neighbours = neighbours[: rng.choice([0, 4])]
        search = PlacementSearch(units, inventory, rejections)
        free = {}
        for unit in units:
            feasible = list(scan_feasible(unit, inventory, rejections))
            assert list(filters.feasible_candidates(unit, inventory, rejections)) == feasible
            free[unit] = [candidate for candidate in feasible if filters.is_free(candidate, inventory)]
            assert list(candidates.in_order(search.groups(unit))) == free[unit]

        for position, unit in enumerate(units):
            rest = units[position + 1 :]
            ranked = list(Scorer(unit, rest, neighbours, inventory, search).rank(search.groups(unit)))
            assert ranked == sorted(ranked, key=lambda item: (item.costs, free[unit].index(item.candidate)))
            assert len(ranked) == len(free[unit])
            scanning = ScanningScorer(unit, rest, neighbours, inventory, free)
            for costs, candidate in ranked:
                expected = scanning.costs(candidate, pipeline.spec.placement.strategy)
                resource = candidate.offer and candidate.offer.resource
                assert costs[2] == ((candidate.node, resource) in inventory.shared_with_dra)
                assert costs[7 : 7 + len(expected)] == expected
                compared += 1
    assert compared > 20


@pytest.mark.parametrize("seed", SEEDS)
def test_plans_and_their_explanations_agree_with_a_scan(seed):
    rng = random.Random(seed)
    too_much_cpu = chain([({"cuda": 4}, 17, None)])
    cases = [(size, random_clusters.manifest(rng)) for size in (4, 8, 25, 25)]
    for size, manifest in (*cases, (60, too_much_cpu)):
        objects = list(random_clusters.cluster(rng, size))
        pipeline = loader.parse(manifest)
        indexed = inventory_of(*objects)
        scanned = inventory_of(*objects)
        # With a profile for each node, every filter, score and explanation looks at every node.
        scanned.index.profiles = [scanned.index.numbering.set_of([name]) for name in scanned.nodes]
        (expected,) = preview.for_pipelines([pipeline], SETTINGS, scanned)
        (result,) = preview.for_pipelines([pipeline], SETTINGS, indexed)
        assert result.summary() == expected.summary()
