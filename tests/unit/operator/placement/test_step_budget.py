"""Every search ends within its step limit, says so if it was cut short, and can be cancelled."""

import math
import random
from collections import Counter

import pytest

from omnistage_operator.placement import filters, step_budget
from tests.support.objects import GPU, NPU, gpus, node, tenant
from tests.support.operator.simulated_cluster import REPLACE, Simulation, plan, serving
from tests.support.placement import packing_problems
from tests.support.placement.packing_problems import hard_packing, long_chain

pytestmark = pytest.mark.processes


@pytest.fixture
def checks(monkeypatch):
    """Counts the checks of a pod against a node, whatever the budget says of them."""
    counted, is_free = Counter(), filters.is_free

    def counting(candidate, inventory):
        counted["is_free"] += 1
        return is_free(candidate, inventory)

    monkeypatch.setattr(filters, "is_free", counting)
    return counted


def plan_with_step_count(manifest, *objects):
    with step_budget.limited(math.inf) as meter:
        return plan(manifest, *objects), meter.spent


def quota(hard):
    return {"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}


def partly_used_fleet():
    rng = random.Random(0)
    for index in range(50):
        yield gpus(f"n{index}", rng.choice(["H100", "A100", "L4"]), 8)
        yield tenant(f"t{index}", f"n{index}", {GPU: rng.randint(0, 7), "cpu": rng.randint(1, 8)})


@pytest.mark.parametrize("stages", [2, 8, 16])
def test_a_plan_that_fails_on_quota_costs_at_most_twice_one_that_fits(stages, checks):
    manifest, fleet = long_chain([({"cuda": 1}, 1, None)] * stages), list(partly_used_fleet())
    fits, fitting_steps = plan_with_step_count(manifest, quota({f"requests.{GPU}": stages}), *fleet)
    fitting_checks = checks.pop("is_free")
    fails, failing_steps = plan_with_step_count(manifest, quota({f"requests.{GPU}": stages - 1}), *fleet)
    assert (fits.placed, fails.placed) == (True, False)
    assert "The ResourceQuota q has 0" in fails.reasons[0]
    assert failing_steps <= 2 * fitting_steps
    assert checks["is_free"] <= 2 * fitting_checks


@pytest.mark.parametrize(
    ("wants", "objects"),
    [
        (
            [({"cuda": 1}, 1 + n % 3, None) for n in range(16)],
            [node(f"n{n}", {GPU: 1 + n}) for n in range(5)],
        ),
        (
            [({"cuda": 2}, f"{500 + n}m", None) for n in range(16)],
            [node(f"n{n}", {GPU: 3, "cpu": 1 + n}) for n in range(15)],
        ),
        (
            [({"cuda": 1, "npu": 1}, f"{500 + n}m", None) for n in range(16)],
            [
                quota({f"requests.{GPU}": 8, f"requests.{NPU}": 7}),
                *(node(f"n{n}", {(GPU, NPU)[n % 2]: 1 + n}) for n in range(12)),
            ],
        ),
    ],
    ids=["too few devices", "devices in too small groups", "the quotas of two vendors"],
)
def test_the_bounds_settle_a_hopeless_plan_with_no_backtracking(wants, objects, monkeypatch):
    monkeypatch.setattr(step_budget, "SEARCH_STEPS", 15_000)
    result = plan(long_chain(wants), *objects)
    assert "The stages fit one by one, but not together" in result.reasons[0]


@pytest.mark.parametrize("seed", range(6))
def test_no_plan_exceeds_its_step_bound(seed, checks):
    rng = random.Random(seed)
    for size in (rng.randint(2, 8), rng.randint(9, 15), 16):
        platforms = [rng.sample(["cuda", "npu"], rng.randint(1, 2)) for _ in range(size)]
        wants = [
            (
                dict.fromkeys(own, 1) | {own[0]: rng.choice([1, 1, 2, 4])},
                rng.randint(1, 4),
                rng.choice([None, None, "a"]),
            )
            for own in platforms
        ]
        machines = [
            (rng.choice(["cuda", "npu"]), rng.choice("ab"), rng.randint(1, 8), rng.randint(2, 12))
            for _ in range(rng.choice([size // 2 + 1, size, 50]))
        ]
        checks.clear()
        result, steps = plan_with_step_count(
            long_chain(wants), *packing_problems.cluster(machines, rng.choice([size - 1, size, 2 * size, 99]))
        )
        assert checks["is_free"] <= steps <= step_budget.plan_steps(len(machines)), (seed, size)
        assert len(result.pods) == size * result.placed


def test_a_search_that_reaches_its_limit_does_not_claim_that_there_is_no_capacity():
    manifest, objects = hard_packing()
    simulation = Simulation(manifest, *objects)
    with step_budget.limited(math.inf) as meter:
        assert simulation.step() == []
    assert meter.spent <= 2 * step_budget.SEARCH_STEPS
    assert simulation.reason("Placed") == "SearchLimitReached"
    assert "not known whether" in simulation.conditions["Placed"].message
    simulation.objects.append(node("large", {GPU: 16, "cpu": 128}))
    assert simulation.is_waiting
    assert len(simulation.step()) == 17


def test_whichever_step_is_the_last_no_old_pod_goes_without_a_successor():
    outcomes = set()
    for steps in range(0, 210, 6):
        simulation = serving(2, rollout=REPLACE)
        simulation.edit(model="other")
        with step_budget.limited(steps):
            actions = simulation.step()
        assert actions in ([], ["+thinker@a", "+voice@a", "-voice@a", "-thinker@a", "+gateway"])
        assert bool(actions) != (simulation.reason("Placed") == "SearchLimitReached")
        outcomes.add(bool(actions))
    assert outcomes == {True, False}
