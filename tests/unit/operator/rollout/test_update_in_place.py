"""Changes for which there is no spare device."""

import pytest

from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.world import REPLACE, serving, settled

pytestmark = pytest.mark.processes

PAIRS = {0: {"num_replicas": 2}, 1: {"num_replicas": 2}}
CHANGES = {"sizing": {"stageOverrides": {"1": {"max_num_seqs": 4}}}, "revision": {"model": "other"}}
changes = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
runtimes = pytest.mark.parametrize("manifest", [pipeline(on=["cuda"]), cells()], ids=["native", "cells"])


@changes
@runtimes
def test_a_change_that_would_stop_serving_waits_and_says_what_to_set(manifest, change):
    world = settled(manifest, node("a", {GPU: 2}))
    world.edit(**change)
    assert (world.settle() + world.wait(86400), world.reason("Ready")) == ([], "Serving")
    holds, reason, message = world.findings["Progressing"]
    assert (holds, reason, world.reason("Degraded")) == (False, "WaitingForRoom", "WaitingForRoom")
    assert "set spec.rollout.whenNoRoom: Replace" in message

    world.edit(rollout=REPLACE)
    assert {action[0] for action in world.step()} == {"+", "-"}
    world.settle()
    assert (world.reason("Progressing"), world.reason("Degraded")) == ("Complete", "Healthy")


def test_a_waiting_change_goes_on_when_room_appears():
    world = serving(2)
    world.edit(model="other")
    world.step()
    assert world.memory.waiting
    world.objects.append(node("b", {GPU: 2}))
    assert world.settle() == ["+thinker@b", "+voice@b", "+gateway", "-gateway", "-thinker@a", "-voice@a"]


def test_replace_takes_no_more_old_pods_than_the_new_revision_needs():
    world = serving(3)
    world.edit(model="other", rollout=REPLACE)
    assert world.step() == ["+thinker@a", "+voice@a", "-thinker@a", "+gateway"]
    assert world.settle() == ["-gateway", "-voice@a"]


def test_a_new_revision_takes_the_second_replicas_and_then_waits_for_the_old_gateway_to_drain():
    world = serving(4, sizing=PAIRS)
    world.edit(model="other")
    assert world.step() == ["+thinker@a", "+voice@a", "-voice@a", "-thinker@a", "+gateway"]
    world.finish_deleting()
    assert world.step() == []
    world.start()
    assert world.step() + world.step() + world.step() == ["-gateway"]
    assert (len(world.memory.reserved), world.reason("Degraded")) == (2, "Healthy")
    assert sorted(world.settle()) == ["+thinker@a", "+voice@a", "-thinker@a", "-voice@a"]
    assert world.reason("Progressing") == "Complete"


def test_one_role_without_a_second_replica_makes_a_new_revision_wait():
    world = serving(3, sizing={1: {"num_replicas": 2}})
    world.edit(model="other")
    assert (world.settle(), world.reason("Progressing")) == ([], "WaitingForRoom")


def test_cells_cross_revisions_one_at_a_time():
    world = settled(cells(replicas=3), node("a", {GPU: 6}))
    world.edit(model="other")
    swap = ["+qwen3_tts@a", "+code2wav@a", "-qwen3_tts@a", "-code2wav@a"]
    assert world.settle() == [*swap, "+gateway", *swap, "-gateway", *swap]


def test_with_spare_devices_every_new_replica_is_ready_before_the_old_drain():
    world = serving(8, sizing=PAIRS)
    old = world.uids
    world.edit(model="other")
    world.step()
    slow = max(world.uids - old)
    world.sick = lambda pod: {"phase": "Running"} if pod.uid == slow else None
    assert (world.settle(), world.reason("Progressing")) == ([], "RollingOut")
    world.sick = lambda pod: None
    assert world.settle()[0] == "-gateway"


@pytest.mark.parametrize(
    ("width", "actions"), [(1, ["+voice@a", "-voice@a"]), (2, [])], ids=["fits", "cannot"]
)
def test_a_pod_that_is_not_serving_makes_way_unasked_but_only_for_one_that_fits(width, actions):
    world = serving(2)
    world.sick = lambda pod: ended(1) if pod.stage == "voice" else None
    world.start()
    world.edit(stageOverrides={"1": {"max_num_seqs": 4, "tensor_parallel_size": width}})
    assert world.step() + world.step() == actions


def test_a_second_edit_lets_a_revision_that_has_begun_to_serve_drain_first():
    world = serving(4, sizing=PAIRS)
    world.edit(model="second")
    world.step()
    world.finish_deleting()
    world.start()
    world.edit(model="third")
    assert world.step() + world.step() == ["-gateway"]
    assert world.settle()[:4] == ["+thinker@a", "+voice@a", "-voice@a", "-thinker@a"]
