"""Rolling updates with no spare device, which replace pods in place."""

import pytest

from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.simulated_cluster import REPLACE, serving, settled

pytestmark = pytest.mark.processes

PAIRS = {0: {"num_replicas": 2}, 1: {"num_replicas": 2}}
CHANGES = {"sizing": {"stageOverrides": {"1": {"max_num_seqs": 4}}}, "revision": {"model": "other"}}
changes = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
runtimes = pytest.mark.parametrize("manifest", [pipeline(on=["cuda"]), cells()], ids=["native", "cells"])


@changes
@runtimes
def test_a_change_that_would_stop_serving_waits_and_says_what_to_set(manifest, change):
    simulation = settled(manifest, node("a", {GPU: 2}))
    simulation.edit(**change)
    assert (simulation.settle() + simulation.wait(86400), simulation.reason("Ready")) == ([], "Serving")
    holds, reason, message = simulation.conditions["Progressing"]
    assert (holds, reason, simulation.reason("Degraded")) == (False, "WaitingForRoom", "WaitingForRoom")
    assert "set spec.rollout.whenNoRoom: Replace" in message

    simulation.edit(rollout=REPLACE)
    assert {action[0] for action in simulation.step()} == {"+", "-"}
    simulation.settle()
    assert (simulation.reason("Progressing"), simulation.reason("Degraded")) == ("Complete", "Healthy")


def test_a_waiting_change_goes_on_when_capacity_appears():
    simulation = serving(2)
    simulation.edit(model="other")
    simulation.step()
    assert simulation.is_waiting
    simulation.objects.append(node("b", {GPU: 2}))
    assert simulation.settle() == ["+thinker@b", "+voice@b", "+gateway", "-gateway", "-thinker@a", "-voice@a"]


def test_replace_takes_no_more_old_pods_than_the_new_revision_needs():
    simulation = serving(3)
    simulation.edit(model="other", rollout=REPLACE)
    assert simulation.step() == ["+thinker@a", "+voice@a", "-thinker@a", "+gateway"]
    assert simulation.settle() == ["-gateway", "-voice@a"]


def test_a_new_revision_takes_the_second_replicas_and_then_waits_for_the_old_gateway_to_drain():
    simulation = serving(4, sizing=PAIRS)
    simulation.edit(model="other")
    assert simulation.step() == ["+thinker@a", "+voice@a", "-voice@a", "-thinker@a", "+gateway"]
    simulation.finish_deleting()
    assert simulation.step() == []
    simulation.start()
    assert simulation.step() + simulation.step() + simulation.step() == ["-gateway"]
    assert (len(simulation.reserved), simulation.reason("Degraded")) == (2, "Healthy")
    assert sorted(simulation.settle()) == ["+thinker@a", "+voice@a", "-thinker@a", "-voice@a"]
    assert simulation.reason("Progressing") == "Complete"


def test_one_role_without_a_second_replica_makes_a_new_revision_wait():
    simulation = serving(3, sizing={1: {"num_replicas": 2}})
    simulation.edit(model="other")
    assert (simulation.settle(), simulation.reason("Progressing")) == ([], "WaitingForRoom")


def test_cells_cross_revisions_one_at_a_time():
    simulation = settled(cells(replicas=3), node("a", {GPU: 6}))
    simulation.edit(model="other")
    swap = ["+qwen3_tts@a", "+code2wav@a", "-qwen3_tts@a", "-code2wav@a"]
    assert simulation.settle() == [*swap, "+gateway", *swap, "-gateway", *swap]


def test_with_spare_devices_every_new_replica_is_ready_before_the_old_drain():
    simulation = serving(8, sizing=PAIRS)
    old = simulation.uids
    simulation.edit(model="other")
    simulation.step()
    slow = max(simulation.uids - old)
    simulation.sick = lambda pod: {"phase": "Running"} if pod.uid == slow else None
    assert (simulation.settle(), simulation.reason("Progressing")) == ([], "RollingOut")
    simulation.sick = lambda pod: None
    assert simulation.settle()[0] == "-gateway"


@pytest.mark.parametrize(
    ("width", "actions"), [(1, ["+voice@a", "-voice@a"]), (2, [])], ids=["fits", "cannot"]
)
def test_a_pod_that_is_not_serving_is_deleted_under_wait_but_only_for_one_that_fits(width, actions):
    simulation = serving(2)
    simulation.sick = lambda pod: ended(1) if pod.stage == "voice" else None
    simulation.start()
    simulation.edit(stageOverrides={"1": {"max_num_seqs": 4, "tensor_parallel_size": width}})
    assert simulation.step() + simulation.step() == actions


def test_a_second_edit_lets_a_revision_that_has_begun_to_serve_drain_first():
    simulation = serving(4, sizing=PAIRS)
    simulation.edit(model="second")
    simulation.step()
    simulation.finish_deleting()
    simulation.start()
    simulation.edit(model="third")
    assert simulation.step() + simulation.step() == ["-gateway"]
    assert simulation.settle()[:4] == ["+thinker@a", "+voice@a", "-voice@a", "-thinker@a"]
