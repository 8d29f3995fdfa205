"""What happens to the pods on a node that is lost."""

import pytest

from omnistage_operator import kube
from tests.support.objects import GPU, cells, node, pipeline
from tests.support.operator.simulated_cluster import settled

pytestmark = pytest.mark.processes


def lose(simulation, *lost):
    for body in (body for body in simulation.objects if kube.name_of(body) in lost):
        silent = {"type": "Ready", "status": "Unknown", "lastTransitionTime": kube.timestamp(simulation.now)}
        body["status"]["conditions"] = [silent]


@pytest.mark.parametrize("manifest", [pipeline(), cells()], ids=["native", "cells"])
def test_a_lost_node_s_pods_are_placed_again_after_the_set_time_and_leave_no_trace(manifest):
    simulation = settled(manifest, node("z", {GPU: 2}))
    simulation.objects.append(node("b", {GPU: 2}))
    lose(simulation, "z")
    assert (simulation.step() + simulation.wait(9), simulation.reason("Degraded")) == ([], "NodeLost")
    assert (simulation.result.needs_polling, simulation.result.nodes) == (True, {"z"})
    simulation.wait(1)
    simulation.settle()
    assert {pod.node for pod in (*simulation.observed.pods, *simulation.observed.gateway_pods)} == {"b"}
    assert (simulation.reason("Progressing"), simulation.reason("Degraded")) == ("Complete", "Healthy")


@pytest.mark.parametrize("manifest", [pipeline(), cells()], ids=["native", "cells"])
def test_nothing_is_torn_down_when_every_node_is_lost_at_once(manifest):
    simulation = settled(manifest, node("a", {GPU: 1}), node("b", {GPU: 1}))
    pods = [pod.uid for pod in (*simulation.observed.pods, *simulation.observed.gateway_pods)]
    lose(simulation, "a", "b")
    assert simulation.wait(60) + simulation.settle() == []
    simulation.objects[:] = [node("a", {GPU: 1}), node("b", {GPU: 1})]
    assert (simulation.settle(), simulation.reason("Degraded")) == ([], "Healthy")
    assert [pod.uid for pod in (*simulation.observed.pods, *simulation.observed.gateway_pods)] == pods


def test_a_node_that_is_deleted_is_lost_at_once():
    simulation = settled(pipeline(count=1), node("a", {GPU: 1}), node("b", {GPU: 1}))
    del simulation.objects[0]
    assert simulation.settle() == ["+thinker@b", "-thinker@a"]


@pytest.mark.parametrize("manifest", [pipeline(), cells()], ids=["native", "cells"])
@pytest.mark.parametrize("seconds", [9, 10], ids=["in time", "before its successors are ready"])
def test_a_node_that_comes_back_keeps_its_stage_pods(manifest, seconds):
    simulation = settled(manifest, node("a", {GPU: 2}), node("b", {GPU: 2}))
    old = simulation.uids
    lose(simulation, "a")
    simulation.step()
    simulation.wait(seconds)
    simulation.objects[0] = node("a", {GPU: 2})
    simulation.step()
    simulation.settle()
    assert (simulation.uids, simulation.reason("Degraded")) == (old, "Healthy")


def test_a_lost_pod_that_a_finalizer_keeps_is_removed_only_once():
    simulation = settled(pipeline(count=1), node("a", {GPU: 1}), node("b", {GPU: 1}))
    simulation.observed.pods[0].body["metadata"]["finalizers"] = ["example.com/audit"]
    lose(simulation, "a")
    simulation.wait(10)
    simulation.settle()
    assert [reason for reason, text in simulation.server.events if "Removed" in text] == ["NodeLost"]
