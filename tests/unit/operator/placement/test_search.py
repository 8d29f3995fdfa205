"""The planner against brute force, on seeded clusters that are about as large as their pipelines."""

import functools
import random
from collections import Counter

import pytest

from tests.support.operator.simulated_cluster import plan
from tests.support.placement.packing_problems import RESOURCES, chain, cluster


def brute_force(wants, machines, gpu_quota):
    """Tries every node for every stage. A machine is (platform, pool, free devices, free CPUs)."""

    @functools.cache
    def fits(index, machines, quota):
        if index == len(wants):
            return True
        devices, cpus, pool = wants[index]
        for at, (platform, label, free, cores) in enumerate(machines):
            count = devices.get(platform, 99)
            left = quota - count * (platform == "cuda")
            after = (*machines[:at], (platform, label, free - count, cores - cpus), *machines[at + 1 :])
            if min(left, *after[at][2:]) >= 0 and pool in (None, label) and fits(index + 1, after, left):
                return True
        return False

    return fits(0, tuple(machines), gpu_quota)


@pytest.mark.parametrize(
    "size", [1, 2, 3, *(pytest.param(n, marks=pytest.mark.processes) for n in range(4, 9))]
)
def test_it_never_overcommits_and_finds_a_placement_whenever_there_is_one(size):
    rng, outcomes = random.Random(size), Counter()
    for _ in range(12 if size < 8 else 20):
        wants = [
            (
                {
                    name: rng.choice([1, 2, 4])
                    for name in rng.sample(sorted(RESOURCES), rng.choice([1, 2, 2]))
                },
                rng.randint(1, 4),
                rng.choice([None, None, None, "a"]),
            )
            for _ in range(size)
        ]
        machines = [
            (rng.choice(sorted(RESOURCES)), rng.choice("ab"), rng.randint(1, 6), rng.randint(2, 9))
            for _ in range(rng.randint(size // 2 + 1, size + 2))
        ]
        quota, strategy = rng.choice([size, 99]), rng.choice(["Pack", "Spread"])
        manifest, objects = chain(wants, placement={"strategy": strategy}), list(cluster(machines, quota))
        result = plan(manifest, *objects)
        assert result.placed == brute_force(wants, machines, quota), (wants, machines, quota)
        outcomes[result.placed] += 1
        for index, (platform, label, free, cores) in enumerate(machines):
            here = [wants[pod.stage_ids[0]] for pod in result.pods if pod.node == f"n{index}"]
            assert sum(devices[platform] for devices, _, _ in here) <= free
            assert sum(cpus for _, cpus, _ in here) <= cores
            assert all(pool in (None, label) for _, _, pool in here)
        assert sum(pod.devices for pod in result.pods if pod.platform == "cuda") <= quota
        assert len(result.pods) == size * result.placed
    assert min(outcomes[True], outcomes[False]) >= 2
    rng.shuffle(objects)
    assert plan(manifest, *objects).summary() == result.summary()


@pytest.mark.processes
def test_the_one_suitable_node_is_found_behind_many_that_another_stage_needs():
    wants = [({"cuda": 1}, 1, None), *[({"cuda": 1}, 1, "a")] * 7]
    machines = [*[("cuda", "a", 1, 2 + n) for n in range(7)], ("cuda", "b", 8, 9)]
    assert plan(chain(wants), *cluster(machines, 99)).pods[0].node == "n7"
    assert not plan(chain(wants), *cluster(machines[:7], 99)).placed
