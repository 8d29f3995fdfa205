"""Invariants that hold wherever a reconcile is interrupted, and in whatever order events occur."""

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
    """Draining pods are left out, because their replacements are pinned to wait for their devices."""
    left = inventory_of(*simulation.objects).minus(
        held for replica in simulation.observed.replicas if replica.live for held in replica.reservations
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


SCENARIOS = {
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
    "scenario", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in SCENARIOS]
)
def test_an_operator_that_is_killed_before_any_one_write_ends_up_the_same(scenario):
    start = SCENARIOS[scenario]()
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
            (replica.revision, replica.owner, replica.parts[0].sizing)
            for replica in simulation.observed.replicas
            if replica.live
        )
        assert max(live.values(), default=0) <= 2, write
        simulation.settle()
        assert shape(simulation) == shape(undisturbed), write


def is_serving(simulation):
    return any(simulation.observed.is_available(pod.revision) for pod in simulation.observed.gateway_pods)


def random_edit(rng):
    stage = str(rng.randint(0, 1))
    return rng.choice(
        [
            {"model": rng.choice(["one", "two", "broken"])},
            {"stageOverrides": {stage: {"max_num_seqs": rng.randint(1, 3)}}},
            {"stageOverrides": {stage: {"tensor_parallel_size": 2}}},
            {"stageOverrides": {stage: {"devices": "0,1,2"}}},
        ]
    )


@pytest.mark.parametrize(
    "seed", [*range(9, 12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 70))]
)
def test_under_wait_no_edits_and_no_kills_ever_stop_serving_or_reserve_a_device_twice(seed):
    rng = random.Random(seed)
    counts = [rng.randint(1, 3), rng.randint(1, 3)]
    native = pipeline(on=["cuda"], sizing={n: {"num_replicas": count} for n, count in enumerate(counts)})
    manifest, needed = (native, sum(counts)) if seed % 3 else (cells(replicas=counts[0]), 2 * counts[0])
    simulation = settled(manifest, node("a", {GPU: needed}), node("b", {GPU: rng.randint(0, 2)}))
    simulation.edit(rollout={"deadlineSeconds": 30})

    def is_broken(pod):
        return any(
            "broken" in repr(body["data"]) for body in simulation.observed.of_kind("ConfigMap", pod.revision)
        )

    simulation.sick = lambda pod: ended(66) if pod.stage and is_broken(pod) else None
    for _ in range(40):
        if rng.random() < 0.2:
            simulation.edit(**random_edit(rng))
        simulation.server.last_write = simulation.server.writes + rng.randint(0, 30)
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
        for event in (simulation.start, simulation.finish_deleting):
            if rng.random() < 0.6:
                event()
    simulation.server.last_write = None
    simulation.settle()
    assert simulation.reason("Ready") == "Serving"
