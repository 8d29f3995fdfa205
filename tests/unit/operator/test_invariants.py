"""What must hold however a pass is cut short, and whatever order things happen in."""

import contextlib
import copy
import random
from collections import Counter

import pytest

from omnistage_operator.controller import reconciler
from tests.support.objects import GPU, cells, dra_slice, ended, node, pipeline
from tests.support.operator.in_memory_client import KilledError
from tests.support.operator.simulated_cluster import READY, REPLACE, Simulation, inventory_of, settled

pytestmark = pytest.mark.processes

PAIRS = {0: {"num_replicas": 2}, 1: {"num_replicas": 2}}


def shape(simulation):
    pods = Counter((pod.revision, pod.sizing, pod.stage) for pod in simulation.observed.pods)
    return (
        pods,
        Counter(body["kind"] for body in simulation.children),
        simulation.served,
        simulation.reason("Progressing"),
    )


def overbooked(simulation):
    """Draining pods are left out, since their successors are pinned to wait for their devices."""
    left = inventory_of(*simulation.objects).minus(
        hold for each in simulation.observed.replicas if each.live for hold in each.reservations
    )
    return [name for name, free in left.free.items() if min(free.values()) < 0]


def edited(manifest, devices, **change):
    simulation = settled(manifest, node("a", {GPU: devices}))
    simulation.edit(**change)
    return simulation


def overdue():
    simulation = edited(pipeline(on=["cuda"]), 2, model="other", rollout=REPLACE | {"deadlineSeconds": 10})
    good = simulation.served
    simulation.sick = lambda pod: ended(1) if pod.stage and pod.revision != good else None
    simulation.settle()
    simulation.wait(10)
    return simulation


def moved(**state):
    simulation = settled(cells(), node("a", {GPU: 1}), node("b", {GPU: 1}))
    simulation.objects[1:] = [node("b", {GPU: 1}, **state), node("c", {GPU: 2})]
    return simulation


SCENES = {
    "start": lambda: Simulation(pipeline(on=["cuda"]), node("a", {GPU: 4})),
    "sizing": lambda: edited(
        pipeline(on=["cuda"], sizing=PAIRS), 4, stageOverrides={"1": {"max_num_seqs": 4}}
    ),
    "revision": lambda: edited(pipeline(on=["cuda"], sizing=PAIRS), 4, model="other"),
    "rollback": overdue,
    "suspend": lambda: edited(pipeline(on=["cuda"]), 2, suspend=True),
    "cells": lambda: edited(cells(replicas=2), 4, model="other"),
    "claims": lambda: Simulation(cells(), node("a"), dra_slice("a", "H200", "H200")),
    "replace": lambda: edited(cells(), 2, model="other", rollout=REPLACE),
    "cordon": lambda: moved(unschedulable=True),
    "loss": lambda: moved(ready=False),
}
QUICK = ("start", "sizing")


@pytest.mark.parametrize(
    "scene", [pytest.param(each, marks=() if each in QUICK else pytest.mark.slow) for each in SCENES]
)
def test_an_operator_that_is_killed_before_any_one_write_ends_up_the_same(scene):
    start = SCENES[scene]()
    start.memory = reconciler.ReconcileMemory()
    undisturbed = copy.deepcopy(start)
    undisturbed.settle()
    assert undisturbed.server.writes > start.server.writes + 4
    for write in range(start.server.writes, undisturbed.server.writes):
        simulation = copy.deepcopy(start)
        simulation.server.last_write = write
        with pytest.raises(KilledError):
            simulation.settle()
        simulation.server.last_write, simulation.memory = None, reconciler.ReconcileMemory()
        simulation.step()
        assert not overbooked(simulation), write
        live = Counter(
            (each.revision, each.owner, each.parts[0].sizing)
            for each in simulation.observed.replicas
            if each.live
        )
        assert max(live.values(), default=0) <= 2, write
        simulation.settle()
        assert shape(simulation) == shape(undisturbed), write


def is_serving(simulation):
    return any(simulation.observed.is_available(pod.revision) for pod in simulation.observed.gateway_pods)


def random_edit(dice):
    stage = str(dice.randint(0, 1))
    return dice.choice(
        [
            {"model": dice.choice(["one", "two", "broken"])},
            {"stageOverrides": {stage: {"max_num_seqs": dice.randint(1, 3)}}},
            {"stageOverrides": {stage: {"tensor_parallel_size": 2}}},
            {"stageOverrides": {stage: {"devices": "0,1,2"}}},
        ]
    )


@pytest.mark.parametrize(
    "seed", [*range(9, 12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 70))]
)
def test_under_wait_no_edits_and_no_kills_ever_stop_serving_or_book_a_device_twice(seed):
    dice = random.Random(seed)
    counts = [dice.randint(1, 3), dice.randint(1, 3)]
    native = pipeline(on=["cuda"], sizing={n: {"num_replicas": count} for n, count in enumerate(counts)})
    manifest, needed = (native, sum(counts)) if seed % 3 else (cells(replicas=counts[0]), 2 * counts[0])
    simulation = settled(manifest, node("a", {GPU: needed}), node("b", {GPU: dice.randint(0, 2)}))
    simulation.edit(rollout={"deadlineSeconds": 30})

    def is_broken(pod):
        return any(
            "broken" in repr(each["data"]) for each in simulation.observed.of_kind("ConfigMap", pod.revision)
        )

    simulation.sick = lambda pod: ended(66) if pod.stage and is_broken(pod) else None
    for _ in range(40):
        if dice.random() < 0.2:
            simulation.edit(**random_edit(dice))
        simulation.server.last_write = simulation.server.writes + dice.randint(0, 30)
        with contextlib.suppress(KilledError):
            simulation.wait(5)
            assert not overbooked(simulation)
        assert is_serving(simulation)
        # Every gateway that may have requests, if only while it drains, has all its stages.
        assert all(
            simulation.observed.stages_ready(pod.revision)
            for pod in simulation.observed.gateway_pods
            if pod.status == READY
        )
        for happening in (simulation.start, simulation.finish_deleting):
            if dice.random() < 0.6:
                happening()
    simulation.server.last_write = None
    simulation.settle()
    assert simulation.reason("Ready") == "Serving"
