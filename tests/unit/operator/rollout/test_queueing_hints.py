"""A waiting pipeline is planned again whenever more of it would fit, and seldom otherwise."""

import random
from collections import Counter

import pytest

from omnistage_api import loader
from omnistage_operator.desired import states
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout import queueing_hints
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Planner
from tests.support.admission import resource_quota
from tests.support.objects import GPU, node, pipeline, tenant
from tests.support.operator.simulated_cluster import NOW, SETTINGS, inventory_of


def planner_for(manifest):
    desired = states.for_pipeline(loader.parse(manifest), SETTINGS, ObservedState())
    return Planner(EffectiveSpecs(desired), SETTINGS, ObservedState(), NOW)


def could_help(planner, *clusters):
    """Return the hint for the changes from the first list of objects to the last."""
    inventories = [inventory_of(*objects) for objects in clusters]
    increase, *later = map(queueing_hints.increase_between, inventories, inventories[1:])
    for further in later:
        increase = increase.followed_by(further)
    return queueing_hints.could_help(increase, planner, inventories[-1])


FULL = [node("a", {GPU: 2}), tenant("t", "a", {GPU: 2})]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param(FULL, FULL[:1], True, id="devices are freed"),
        pytest.param(FULL, [FULL[0], tenant("t", "a", {GPU: 1})], False, id="too few are freed"),
        pytest.param([*FULL, tenant("web", "a", {"cpu": 1})], FULL, False, id="CPU is freed"),
        pytest.param(FULL, [*FULL, node("b", {GPU: 2})], True, id="a node with devices joins"),
        pytest.param(FULL, [*FULL, node("b")], False, id="a node with none joins"),
        pytest.param([node("a", {GPU: 2}, unschedulable=True)], FULL[:1], True, id="a node is uncordoned"),
        pytest.param([FULL[0], resource_quota({"pods": "1"})], FULL[:1], True, id="a quota is deleted"),
        pytest.param(FULL, [*FULL, resource_quota({"pods": "1"})], False, id="a quota is added"),
    ],
)
def test_the_hint_for_a_stage_of_two_devices(before, after, expected):
    planner = planner_for(pipeline(count=1, sizing={0: {"tensor_parallel_size": 2}}, on=["cuda"]))
    assert could_help(planner, before, after) == expected


def test_the_hint_is_never_no_when_more_would_fit():
    outcomes = Counter()
    for seed in range(120):
        dice = random.Random(seed)
        sizing = {
            stage: {"tensor_parallel_size": dice.choice([1, 2]), "num_replicas": dice.choice([1, 1, 2])}
            for stage in range(2)
        }
        planner = planner_for(pipeline(sizing=sizing, on=["cuda"]))
        nodes = [node(name, {GPU: 4, "cpu": 8}) for name in "ab"]
        requests = [{GPU: 1}, {GPU: 2}, {"cpu": 1}, {"cpu": 4}]
        tenants = [tenant(f"t{index}", dice.choice("ab"), dice.choice(requests)) for index in range(10)]
        clusters = [nodes + tenants[first:] for first in range(3)]
        before, after = (planner.plan(inventory_of(*clusters[index])).actions for index in (0, -1))
        if before.unplaced:
            outcomes[len(after.reservations) > len(before.reservations), could_help(planner, *clusters)] += 1
    assert outcomes[True, False] == 0
    assert min(outcomes[True, True], outcomes[False, False]) >= 10
