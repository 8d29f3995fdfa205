"""What must hold however a pass is cut short, and whatever order things happen in."""

import contextlib
import copy
import random
from collections import Counter

import pytest

from omnistage_operator.controller import reconciler
from tests.support.objects import GPU, cells, dra_slice, ended, node, pipeline
from tests.support.operator.server import KilledError
from tests.support.operator.world import READY, REPLACE, World, room, settled

pytestmark = pytest.mark.processes

PAIRS = {0: {"num_replicas": 2}, 1: {"num_replicas": 2}}


def shape(world):
    pods = Counter((pod.revision, pod.sizing, pod.stage) for pod in world.seen.pods)
    return pods, Counter(body["kind"] for body in world.children), world.served, world.reason("Progressing")


def overbooked(world):
    """Draining pods are left out, since their successors are pinned to wait for their devices."""
    left = room(*world.objects).minus(
        hold for each in world.seen.replicas if each.live for hold in each.reservations
    )
    return [name for name, free in left.free.items() if min(free.values()) < 0]


def edited(manifest, devices, **change):
    world = settled(manifest, node("a", {GPU: devices}))
    world.edit(**change)
    return world


def overdue():
    world = edited(pipeline(on=["cuda"]), 2, model="other", rollout=REPLACE | {"deadlineSeconds": 10})
    good = world.served
    world.sick = lambda pod: ended(1) if pod.stage and pod.revision != good else None
    world.settle()
    world.wait(10)
    return world


def moved(**state):
    world = settled(cells(), node("a", {GPU: 1}), node("b", {GPU: 1}))
    world.objects[1:] = [node("b", {GPU: 1}, **state), node("c", {GPU: 2})]
    return world


SCENES = {
    "start": lambda: World(pipeline(on=["cuda"]), node("a", {GPU: 4})),
    "sizing": lambda: edited(
        pipeline(on=["cuda"], sizing=PAIRS), 4, stageOverrides={"1": {"max_num_seqs": 4}}
    ),
    "revision": lambda: edited(pipeline(on=["cuda"], sizing=PAIRS), 4, model="other"),
    "rollback": overdue,
    "suspend": lambda: edited(pipeline(on=["cuda"]), 2, suspend=True),
    "cells": lambda: edited(cells(replicas=2), 4, model="other"),
    "claims": lambda: World(cells(), node("a"), dra_slice("a", "H200", "H200")),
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
        world = copy.deepcopy(start)
        world.server.last_write = write
        with pytest.raises(KilledError):
            world.settle()
        world.server.last_write, world.memory = None, reconciler.ReconcileMemory()
        world.step()
        assert not overbooked(world), write
        live = Counter(
            (each.revision, each.owner, each.parts[0].sizing) for each in world.seen.replicas if each.live
        )
        assert max(live.values(), default=0) <= 2, write
        world.settle()
        assert shape(world) == shape(undisturbed), write


def is_serving(world):
    return any(world.seen.is_available(pod.revision) for pod in world.seen.gateway_pods)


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
    world = settled(manifest, node("a", {GPU: needed}), node("b", {GPU: dice.randint(0, 2)}))
    world.edit(rollout={"deadlineSeconds": 30})

    def is_broken(pod):
        return any("broken" in repr(each["data"]) for each in world.seen.of_kind("ConfigMap", pod.revision))

    world.sick = lambda pod: ended(66) if pod.stage and is_broken(pod) else None
    for _ in range(40):
        if dice.random() < 0.2:
            world.edit(**random_edit(dice))
        world.server.last_write = world.server.writes + dice.randint(0, 30)
        with contextlib.suppress(KilledError):
            world.wait(5)
            assert not overbooked(world)
        assert is_serving(world)
        # Every gateway that may have requests, if only while it drains, has all its stages.
        assert all(
            world.seen.stages_ready(pod.revision) for pod in world.seen.gateway_pods if pod.status == READY
        )
        for happening in (world.start, world.finish_deleting):
            if dice.random() < 0.6:
                happening()
    world.server.last_write = None
    world.settle()
    assert world.reason("Ready") == "Serving"
