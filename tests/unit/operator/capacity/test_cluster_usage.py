"""An inventory that is kept up to date equals one that is counted from nothing, and never changes."""

import copy
import random

import pytest

from omnistage_operator.capacity import amounts, cache, occupants
from omnistage_operator.rollout import queueing_hints
from tests.support.objects import GPU, dra_slice, node
from tests.support.operator.simulated_cluster import SETTINGS, inventory_of
from tests.support.placement import random_clusters


def content(inventory):
    return {
        "nodes": list(inventory.nodes.values()),
        "free": dict(inventory.free),
        "total": inventory.total_free(GPU),
        "enough": list(inventory.free.having({GPU: 2 * amounts.UNIT, "cpu": 9 * amounts.UNIT})),
        "could free": list(inventory.could_free({GPU: 4 * amounts.UNIT}, below_priority=1)),
        "held": {pipeline: sorted(map(repr, held)) for pipeline, held in inventory.held.items()},
        "occupants": {name: dict(on_node) for name, on_node in inventory.occupants.items()},
        "mounts": {claim: dict(pods_by_node) for claim, pods_by_node in inventory.mounts.items()},
        "terminating": dict(inventory.terminating),
        "foreign claims": copy.deepcopy(inventory.foreign_claims),
        "shared with DRA": inventory.shared_with_dra,
        "quotas": copy.deepcopy(inventory.quotas),
        "volumes": dict(inventory.volumes),
    }


def random_events(rng, objects):
    """Yield objects, each with whether it is gone. Some pods have no node, or one that does not exist."""
    node_name = f"n{rng.randint(0, 9)}"
    match rng.choice(["pod", "pod", "pod", "claim", "node", "quota", "deletion", "deletion"]):
        case "pod":
            yield (
                random_clusters.pod(rng, f"p{rng.randint(0, 15)}", rng.choice([node_name] * 5 + [""])),
                False,
            )
        case "claim":
            yield random_clusters.foreign_claim(rng, f"c{rng.randint(0, 9)}", node_name), False
        case "node":
            yield from ((body, False) for body in random_clusters.node_with_slices(rng, node_name))
        case "quota":
            yield random_clusters.quota(rng), False
        case "deletion":
            yield rng.choice(list(objects.values())), True


def scan_increase(before, after):
    free_before = {}
    for name, found in after.nodes.items():
        if before.nodes.get(name) != found:
            free_before[name] = {}
        elif any(amount > before.free[name][resource] for resource, amount in after.free[name].items()):
            free_before[name] = before.free[name]
    claims = {
        claim
        for claim, volume in after.volumes.items()
        if (before.volumes.get(claim), before.mounts.get(claim)) != (volume, after.mounts.get(claim))
    }
    return free_before, claims


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 20))])
def test_it_equals_a_fresh_count_after_any_events(seed):
    rng = random.Random(seed)
    objects = {occupants.object_id(body): body for body in random_clusters.cluster(rng, 8)}
    capacity = cache.CapacityCache(SETTINGS.table, complete=True)
    for body in objects.values():
        capacity.see(body)
    history = [(capacity.inventory(), content(capacity.inventory()))]
    for _ in range(80):
        for _ in range(rng.randint(1, 3)):
            for body, gone in random_events(rng, objects):
                capacity.see(body, gone)
                objects[occupants.object_id(body)] = body
                if gone:
                    del objects[occupants.object_id(body)]
        inventory = capacity.inventory()
        expected = content(inventory_of(*objects.values()))
        assert content(inventory) == expected
        before, _ = history[-1]
        increase = queueing_hints.increase_between(before, inventory)
        assert (increase.free_before, increase.volume_claims) == scan_increase(before, inventory)
        history.append((inventory, expected))
    assert all(content(inventory) == expected for inventory, expected in history)


def test_a_foreign_claim_is_listed_under_the_node_of_its_device():
    claim = random_clusters.foreign_claim(random.Random(0), "training", "a")
    inventory = inventory_of(node("a"), node("b"), dra_slice("a", *["H100"] * 4), claim)
    (offer,) = inventory.nodes["a"].devices.counts
    assert inventory.foreign_claims == {"a": {("default", "training"): {offer.pool: amounts.UNIT}}}
    assert inventory.total_free(offer.pool) == 3 * amounts.UNIT
