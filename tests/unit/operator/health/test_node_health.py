"""Lost nodes."""

import pytest

from omnistage_operator import kube
from tests.support.objects import GPU, cells, node, pipeline
from tests.support.operator.world import settled

pytestmark = pytest.mark.processes


def lose(world, *lost):
    for each in (each for each in world.objects if kube.name_of(each) in lost):
        silent = {"type": "Ready", "status": "Unknown", "lastTransitionTime": kube.timestamp(world.now)}
        each["status"]["conditions"] = [silent]


@pytest.mark.parametrize("manifest", [pipeline(), cells()], ids=["native", "cells"])
def test_a_lost_node_s_pods_are_placed_again_after_the_set_time_and_leave_no_trace(manifest):
    world = settled(manifest, node("z", {GPU: 2}))
    world.objects.append(node("b", {GPU: 2}))
    lose(world, "z")
    assert (world.step() + world.wait(9), world.reason("Degraded")) == ([], "NodeLost")
    assert (world.memory.needs_polling, world.memory.nodes) == (True, {"z"})
    world.wait(1)
    world.settle()
    assert {pod.node for pod in (*world.seen.pods, *world.seen.gateway_pods)} == {"b"}
    assert (world.reason("Progressing"), world.reason("Degraded")) == ("Complete", "Healthy")


@pytest.mark.parametrize("manifest", [pipeline(), cells()], ids=["native", "cells"])
def test_nothing_is_torn_down_when_every_node_is_lost_at_once(manifest):
    world = settled(manifest, node("a", {GPU: 1}), node("b", {GPU: 1}))
    pods = [pod.uid for pod in (*world.seen.pods, *world.seen.gateway_pods)]
    lose(world, "a", "b")
    assert world.wait(60) + world.settle() == []
    world.objects[:] = [node("a", {GPU: 1}), node("b", {GPU: 1})]
    assert (world.settle(), world.reason("Degraded")) == ([], "Healthy")
    assert [pod.uid for pod in (*world.seen.pods, *world.seen.gateway_pods)] == pods


def test_a_node_that_is_deleted_is_lost_at_once():
    world = settled(pipeline(count=1), node("a", {GPU: 1}), node("b", {GPU: 1}))
    del world.objects[0]
    assert world.settle() == ["+thinker@b", "-thinker@a"]


@pytest.mark.parametrize("manifest", [pipeline(), cells()], ids=["native", "cells"])
@pytest.mark.parametrize("seconds", [9, 10], ids=["in time", "before its successors are ready"])
def test_a_node_that_comes_back_keeps_its_stage_pods(manifest, seconds):
    world = settled(manifest, node("a", {GPU: 2}), node("b", {GPU: 2}))
    old = world.uids
    lose(world, "a")
    world.step()
    world.wait(seconds)
    world.objects[0] = node("a", {GPU: 2})
    world.step()
    world.settle()
    assert (world.uids, world.reason("Degraded")) == (old, "Healthy")


def test_a_lost_pod_that_a_finalizer_keeps_in_sight_is_removed_only_once():
    world = settled(pipeline(count=1), node("a", {GPU: 1}), node("b", {GPU: 1}))
    world.seen.pods[0].body["metadata"]["finalizers"] = ["example.com/audit"]
    lose(world, "a")
    world.wait(10)
    world.settle()
    assert [reason for reason, text in world.server.events if "Removed" in text] == ["NodeLost"]
