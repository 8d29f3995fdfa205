"""In a large cluster, the search for victims looks at few nodes, and still finds the only victim."""

import math

import pytest

from omnistage_api import loader
from omnistage_operator.desired import states
from omnistage_operator.observed import ObservedState
from omnistage_operator.placement import step_budget
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Planner
from omnistage_operator.scheduling import plans
from omnistage_operator.scheduling.state import Applicant, SchedulingState
from tests.support.objects import GPU, node, pipeline, tenant
from tests.support.operator.simulated_cluster import NOW, SETTINGS, inventory_of

PRIORITY = 5


def full_node(name, *priorities):
    yield node(name, {GPU: len(priorities)})
    for index, priority in enumerate(priorities):
        pod = tenant(f"{name}-{index}", name, {GPU: 1})
        pod["spec"]["priority"] = priority
        yield pod


def decide(size, devices, last_node):
    """Return a nomination and its steps. On all but the last node, only one of two pods may be evicted."""
    objects = [body for index in range(size) for body in full_node(f"n{index}", 0, PRIORITY)]
    priority_class = {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": PRIORITY}
    inventory = inventory_of(priority_class, *objects, *full_node("z", *last_node))
    manifest = pipeline(count=1, sizing={0: {"tensor_parallel_size": devices}}, priorityClassName="high")
    specs = EffectiveSpecs(states.for_pipeline(loader.parse(manifest), SETTINGS, ObservedState()))
    planner = Planner(specs, SETTINGS, ObservedState(), NOW)
    applicant = Applicant(("default", "demo"), (-PRIORITY, "", 0))
    with step_budget.limited(math.inf) as meter:
        return plans.decide(SchedulingState(), applicant, inventory, planner, NOW).nomination, meter.spent


@pytest.mark.parametrize(
    ("devices", "last_node", "expected"),
    [(2, (0, 0), ("Preemption", {"z"})), (2, (0, PRIORITY), ("Reservation", {"n0"})), (4, (0, 0), None)],
    ids=["victims on the last node", "no victims", "too large for any node"],
)
def test_the_steps_do_not_grow_with_the_cluster(devices, last_node, expected):
    _, fewer_steps = decide(100, devices, last_node)
    nomination, steps = decide(400, devices, last_node)
    assert (nomination and (nomination.waiting_for, nomination.nodes)) == expected
    assert steps == fewer_steps
