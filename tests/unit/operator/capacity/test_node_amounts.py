"""The index of free amounts answers as a scan of the nodes does."""

import random
from collections import Counter

import pytest

from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.usage import Reservation
from tests.support.objects import GPU
from tests.support.operator.simulated_cluster import inventory_of
from tests.support.placement import random_clusters


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_a_scan_after_any_reservations(seed):
    rng = random.Random(seed)
    inventory = inventory_of(*random_clusters.cluster(rng, 150))
    for step in range(40):
        taken = {GPU: rng.randint(0, 6) * amounts.UNIT, "cpu": rng.randint(0, 20_000), "absent": 1}
        reservations = [Reservation(name, taken) for name in rng.choices(list(inventory.nodes), k=3)]
        before = inventory
        inventory = rng.choice([inventory.minus, inventory.plus])(reservations)
        assert set(inventory.free.changed_since(before.free)) == {found.node for found in reservations}
        if step == 30:
            inventory = inventory.restricted_to(["gone", *rng.sample(list(inventory.nodes), 20)])
            assert list(inventory.nodes) == sorted(inventory.free)
            assert len(inventory.nodes) == 20

        free = dict(inventory.free)
        exact = {resource: max(amount, 0) for resource, amount in free[rng.choice(list(free))].items()}
        for wanted in ({"cpu": exact["cpu"]}, {"cpu": exact["cpu"] + 1}, exact, taken, {"memory": 2**90}, {}):
            enough = [name for name in free if not amounts.first_shortage(wanted, free[name])]
            assert list(inventory.free.having(wanted)) == enough

        gpus = {name: free[name].get(GPU, 0) for name in free}
        assert inventory.total_free(GPU) == sum(count for count in gpus.values() if count > 0)
        parts = inventory.free.split_by_amount(inventory.index.numbering.all(), [GPU])
        assert sorted(name for part in parts for name in part) == list(free)
        assert all(len({gpus[name] for name in part}) == 1 for part in parts)


@pytest.mark.parametrize("below_priority", range(4))
def test_it_finds_the_nodes_that_evictions_could_free(below_priority):
    rng = random.Random(below_priority)
    whole = inventory_of(*random_clusters.cluster(rng, 150))
    for inventory in (whole, whole.restricted_to(rng.sample(list(whole.nodes), 40))):
        potential = {name: +Counter(free) for name, free in inventory.free.items()}
        for name in inventory.nodes:
            for occupant in inventory.occupants[name].values():
                if occupant.priority < below_priority and not occupant.is_permanent:
                    potential[name].update(occupant.reservation.amounts)
        for wanted in rng.sample(list(potential.values()), 20):
            enough = [name for name in potential if not amounts.first_shortage(wanted, potential[name])]
            assert list(inventory.could_free(wanted, below_priority)) == enough
